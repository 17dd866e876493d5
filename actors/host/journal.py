"""The replay protocol: an act is answered from the journal, or else performed and recorded."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn, TypeVar

from elenco.actors.errors import ElencoError
from elenco.actors.host.cursor import JournalCursor
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import REPLAY_ERROR, Act, Record

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation

T = TypeVar("T")

#: Each record that opens an act, with the record that holds its outcome and the words that describe it.
_ACTS = {
    Act.CALLED: (Act.RETURNED, "a message to"),
    Act.BEGAN: (Act.ENDED, "the"),
    Act.CHANGED: (Act.CHANGED, "the state operation"),
    Act.EMITTED: (Act.EMITTED, "the event"),
    Act.PAUSED: (Act.ANSWERED, "a pause for"),
}

Signature = tuple[Act, str, str]  # the opening record's act, kind and name


class Journal:
    """One attempt's view of its call's records."""

    def __init__(self, activation: "Activation") -> None:
        self._activation = activation
        self._records: dict[tuple[Act, str], Record] = {}
        self._signatures: dict[str, Signature] = {}
        #: For each strand that has records, the number of its last act.
        self._lengths: dict[str, int] = {}
        self._unwound_attempts: set[int] = set()
        #: Each message of this call's that the receiver's hooks changed, and what they made of it.
        self.screened_messages: dict[bytes, bytes] = {}
        for record in activation.delivery.journal:
            self._index(record)

    async def act(
        self, act: Act, kind: str, name: str, perform: Callable[[str], Awaitable[Record]]
    ) -> Record:
        """Take the next position, and return the record of the act's outcome there, or raise its failure.

        `perform(position)` runs unless the journal has that outcome. It writes the act's records and returns
        the last. If it raises, that is the outcome, and is recorded here.
        """
        activation = self._activation
        position = self._claim((act, kind, name))
        outcome = self.find(Act.FAILED, position) or self.find(_ACTS[act][0], position)
        if outcome is None:
            try:
                outcome = await perform(position)
            except Exception as error:
                failure = Failure.of(error, activation.delivery.path, with_state=True)
                fields = {"name": name, "kind": kind, "value": values.encode(int(act)), "fault": failure}
                activation.write(activation.record(Act.FAILED, position, **fields))
                raise
        if outcome.failure:
            raise await self._error_of(outcome, outcome.failure)
        return outcome

    def claim_branches(self, count: int) -> str:
        """Take the next position for parallel work, whose branches are numbered under it."""
        position = self._activation.cursor().next()
        if position in self._signatures:
            self._park(position, "parallel work")
        if self._lengths.get(position, 0) > count:
            self._park(f"{position}.{self._lengths[position]}", "nothing")
        return position

    def should_run(self, kind: str, name: str, wanted: bool) -> bool:
        """Whether to make an optional act next: as recorded, or past the journal's end, as `wanted`."""
        cursor = self._activation.cursor()
        if cursor.acts >= self._lengths.get(cursor.position, 0):
            return wanted
        recorded = self._signatures.get(f"{cursor.position}.{cursor.acts + 1}")
        return recorded is not None and recorded[1:] == (kind, name)

    async def replay_whole(self, cursor: JournalCursor, work: Awaitable[T]) -> T:
        """Await work that must make all the acts that its strand has in the journal."""
        try:
            result = await work
        except Exception as error:
            self._require_replayed(cursor, f"an error ({Failure.of(error).message:.200})")
            raise
        self._require_replayed(cursor, "nothing")
        return result

    def find(self, act: Act, position: str) -> Record | None:
        return self._records.get((act, position))

    def crashed_in(self, began: Record) -> bool:
        """Whether a step that never ended was cut short by a crash, rather than unwound by a pause."""
        return began.attempt not in self._unwound_attempts

    def was_passed(self, position: str) -> bool:
        """Whether an earlier attempt went on to a later act of the same strand."""
        cursor, _, number = position.rpartition(".")
        return self._lengths.get(cursor, 0) > int(number)

    def declined_under(self, position: str) -> bool:
        """Whether a person declined a pause inside the step at this position."""
        answers = (record for (act, _), record in self._records.items() if act == Act.ANSWERED)
        return any(
            each.position.startswith(f"{position}.") and not each.outcome().approve for each in answers
        )

    def _index(self, record: Record) -> None:
        self._records[record.act, record.position] = record
        if record.act == Act.SUSPENDED:
            self._unwound_attempts.add(record.attempt)
        if record.screened is not None:
            self.screened_messages[self._records[Act.CALLED, record.position].value] = record.screened
        act = Act(values.decode(record.value)) if record.act == Act.FAILED else record.act
        if act in _ACTS:
            self._signatures[position := record.position] = act, record.kind, record.name
            while "." in position:
                position, _, number = position.rpartition(".")
                length = int(number) if number.isdigit() else 0
                self._lengths[position] = max(length, self._lengths.get(position, 0))

    def _claim(self, signature: Signature) -> str:
        position = self._activation.cursor().next()
        recorded = self._signatures.get(position)
        if recorded != signature and (recorded or position in self._lengths):
            self._park(position, _describe(signature))
        return position

    def _require_replayed(self, cursor: JournalCursor, found: str) -> None:
        if not cursor.pauses and cursor.acts < self._lengths.get(cursor.position, 0):
            self._park(f"{cursor.position}.{cursor.acts + 1}", found)

    def _park(self, position: str, found: str) -> NoReturn:
        """Pause at a mismatch. Nothing is lost, so the run can go on once the code is restored."""
        activation, signature = self._activation, self._signatures.get(position)
        pauses = (at for at, (_, kind, _) in self._signatures.items() if kind == REPLAY_ERROR)
        pause = next((at for at in pauses if not self.find(Act.ANSWERED, at)), None)
        if pause is None:
            pause = f"{activation.delivery.call}.replay{activation.delivery.attempt}"
            recorded = _describe(signature) if signature else "parallel work"
            details = values.encode(
                f"at position {position} the journal has {recorded}, but the code now has {found}. "
                "Restore the code that began this run, or move what varies into ctx.step()."
            )
            fields = {"name": "replay", "kind": REPLAY_ERROR, "value": details, "takes": "nothing"}
            activation.write(record := activation.record(Act.PAUSED, pause, **fields))
            self._index(record)
        raise activation.cursor().suspend([pause])

    async def _error_of(self, outcome: Record, failure: Failure) -> BaseException:
        error: ElencoError = failure.error()
        if outcome.act == Act.FAILED and error.__cause__:
            # The first attempt raised the function's own exception, and its caller may have caught that.
            error.__cause__.add_note(failure.trace)
            return error.__cause__
        if outcome.act in (Act.RETURNED, Act.ENDED) and outcome.kind != "model" and not error.fatal:
            # What happened under a position that has ended never changes, so this needs no record.
            activation = self._activation
            response = await activation.request(
                activation.addressed(wire.ReadActions, activation.record(outcome.act, outcome.position))
            )
            assert isinstance(response, wire.Actions)
            error.actions = values.decode(response.actions)
        return error


def _describe(signature: Signature) -> str:
    act, kind, name = signature
    return " ".join(filter(None, (_ACTS[act][1], kind, repr(name))))
