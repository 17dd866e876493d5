"""What the journal already knows about each position of a call."""

from elenco.actors.errors import ReplayError
from elenco.actors.protocol.records import Act, Record

_OPENING = {
    Act.CALLED: "a message to",
    Act.BEGAN: "the",
    Act.CHANGED: "the state operation",
    Act.EMITTED: "the event",
    Act.PAUSED: "a pause for",
}


class Replay:
    """The records that earlier attempts at one call left."""

    def __init__(self, path: str, records: list[Record]) -> None:
        self._path = path
        self._records = {(record.act, record.position): record for record in records}
        self._opened = {record.position: record for record in records if record.act in _OPENING}
        self._unwound = {record.attempt for record in records if record.act == Act.SUSPENDED}
        self._branched: set[str] = set()
        for position in self._opened:
            while position := position.rpartition(".")[0]:
                self._branched.add(position)

    def find(self, act: Act, position: str) -> Record | None:
        return self._records.get((act, position))

    def expect(self, act: Act, position: str, kind: str, name: str) -> Record | None:
        """The record of this act if it was made before. Raises if something else was made in its place."""
        recorded = self._opened.get(position)
        if recorded is None and position in self._branched:
            raise self._mismatch(position, "parallel work", _describe(act, kind, name))
        if recorded and (recorded.act, recorded.kind, recorded.name) != (act, kind, name):
            raise self._mismatch(position, _described(recorded), _describe(act, kind, name))
        return recorded

    def expect_branches(self, position: str) -> None:
        if recorded := self._opened.get(position):
            raise self._mismatch(position, _described(recorded), "parallel work")

    def expect_nothing(self, position: str) -> None:
        recorded = self._opened.get(position)
        if recorded or position in self._branched:
            raise self._mismatch(position, _described(recorded) if recorded else "parallel work", "nothing")

    def crashed_in(self, began: Record) -> bool:
        """Whether a step that never ended was cut short by a crash, rather than unwound by a pause."""
        return began.attempt not in self._unwound

    def _mismatch(self, position: str, recorded: str, found: str) -> ReplayError:
        return ReplayError(
            f"at position {position} the journal has {recorded}, but the code now has {found}. "
            "Restore the code that began this run, or move what varies into ctx.step().",
            place=self._path,
        )


def _describe(act: Act, kind: str, name: str) -> str:
    return " ".join(filter(None, (_OPENING[act], kind, repr(name))))


def _described(record: Record) -> str:
    return _describe(record.act, record.kind, record.name)
