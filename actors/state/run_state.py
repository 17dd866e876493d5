"""What a run's journal adds up to: its open calls, pauses and usage. There is no I/O here."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from elenco.actors.protocol import values, wire
from elenco.actors.protocol.records import NANO, ROOT, Act, Record, RunRequest
from elenco.actors.protocol.turns import LEFT_OUT
from elenco.actors.state.actions import CallTree

MAX_RECORDS = 1_000_000


@dataclass(slots=True, eq=False)
class Call:
    run_state: "RunState"
    position: str
    parent: "Call | None"
    path: str
    message: bytes
    depth: int
    since: float  # when it was last handed out
    quiet: bool = False
    attempt: int = 1
    crashes: int = 0
    #: What a new attempt needs for replay, by act, position and attempt.
    journal: dict[tuple[Act, str, int], Record] = field(default_factory=dict)
    children: dict[str, "Call"] = field(default_factory=dict)  # the open ones
    outcome: Record | None = None
    suspension: Record | None = None
    #: Its definition and history are never stored. After a restart the parent sends its ask again.
    ask: wire.Ask | None = None
    #: The message as `before_run` hooks have left it, here or further down, or None if one refused it.
    screened: bytes | None = None
    #: If the message is its parent's, passed on: the form of the parent's that it stands for.
    forwarded: bytes | None = None

    def screen(self, screened: bytes | None) -> None:
        """What a hook makes of a message holds for each actor that only passed it on."""
        self.screened = screened
        if self.parent and self.forwarded is not None:
            # Where parallel hooks disagree, neither version has both their masks.
            agreed = self.parent.screened in (self.forwarded, screened)
            self.forwarded = screened or self.forwarded
            self.parent.screen(screened if agreed else None)

    def visible_message(self) -> bytes:
        return self.screened or values.encode(LEFT_OUT)

    def recorded(self, record: Record) -> Record | None:
        return self.journal.get((record.act, record.position, record.attempt))

    def descends_from(self, other: "Call") -> bool:
        return self.run_state is other.run_state and self.position.startswith(f"{other.position}.")

    def in_doubt(self) -> list[Record]:
        """The guarded steps, here and below, that began and have not ended."""
        ended = {record.position for record in self.journal.values() if record.act == Act.ENDED}
        own = [record for record in self.journal.values() if record.guarded and record.position not in ended]
        return own + [record for child in self.children.values() for record in child.in_doubt()]

    def note(self, record: Record) -> None:
        self.journal[record.act, record.position, record.attempt] = record


class RunState:
    def __init__(self, run_request: RunRequest, number: int) -> None:
        self.run_request = run_request
        self.number = number
        self.status = "queued"
        self.records: list[Record] = []
        self.tree = CallTree(self.records)
        self.calls: dict[str, Call] = {}
        self.pauses: dict[str, Record] = {}
        self.answers: dict[str, Record] = {}
        self.usage: Counter[str] = Counter()
        self._worked = 0.0
        self._since: float | None = None

    def apply(self, record: Record) -> None:
        taken_up = record.act == Act.CALLED or (
            record.act == Act.RESUMED and record.name in ("answer", "recovery")
        )
        if taken_up and record.position == ROOT:
            # The run may have had no runtime since its last record, and that was not work.
            self._worked, self._since = self.seconds_at_work(self.records[-1].at), record.at
        self.records.append(record)
        if record.usage:
            self.usage.update(record.usage)
        call = self.calls.get(record.call)
        if record.act == Act.STATUS:
            self._worked = self.seconds_at_work(record.at)
            self._since = record.at if record.name == "running" else None
            self.status = record.name
        elif record.act == Act.CALLED:
            depth = call.depth + 1 if call else 1
            child = Call(self, record.position, call, record.name, record.value, depth, record.at)
            child.screened = record.value
            self.calls[record.position] = child
            if call:
                if record.value in (call.message, call.screened):
                    child.forwarded = record.value
                elif not self.usage["model_calls"]:  # so only code has touched it
                    child.forwarded = call.screened
                child.quiet = record.quiet or call.quiet
                call.children[child.position] = child
                call.note(record)
        elif call:
            self._apply_to(call, record)

    def _apply_to(self, call: Call, record: Record) -> None:
        call.note(record)
        match record.act:
            case Act.ENDED if (record.kind, record.name) == ("hook", "before_run"):
                if record.failure or record.value != values.NOTHING:
                    call.screen(None if record.failure else record.value)
            case Act.RETURNED:
                if call.screened != call.message:
                    record = replace(record, screened=call.visible_message())
                call.outcome, call.ask = record, None
                call.journal.clear()
                if call.parent:
                    del call.parent.children[call.position]
                    call.parent.note(record)
            case Act.SUSPENDED:
                call.suspension = record
            case Act.RESUMED:
                call.attempt, call.since, call.suspension = record.attempt, record.at, None
                call.crashes += record.name == "crash"
            case Act.PAUSED:
                self.pauses[record.position] = record
            case Act.ANSWERED:
                self.answers[record.position] = record

    def current(self, position: str, attempt: int) -> Call | None:
        """The call, if this attempt at it may still write. This is the fence against replaced hosts."""
        call = self.calls.get(position)
        return call if call and call.attempt == attempt and not (call.outcome or call.suspension) else None

    def still_waits(self, call: Call) -> bool:
        return call.suspension is not None and self.answers.keys().isdisjoint(
            values.decode(call.suspension.value)
        )

    def deadlines(self) -> dict[str, float]:
        """When each pause that a paused run waits for expires, for those that do."""
        suspension = self.calls[ROOT].suspension
        waiting = map(self.pauses.__getitem__, values.decode(suspension.value) if suspension else ())
        return {pause.position: pause.at + pause.timeout for pause in waiting if pause.timeout}

    def seconds_at_work(self, now: float) -> float:
        return self._worked + (0 if self._since is None else now - self._since)

    def busiest(self) -> list[tuple[str, int]]:
        """The paths of the actors that made the most model calls, with their counts."""
        used: Counter[str] = Counter()
        for record in self.records:
            if record.usage:
                used[self.calls[record.call].path] += record.usage.get("model_calls", 0)
        return (+used).most_common(3)

    def over_budget(self, cost: Mapping[str, int]) -> str | None:
        """Which limit forbids a step of this cost, if any."""
        limits, usage = self.run_request.limits, self.usage
        if (
            limits.model_calls is not None
            and usage["model_calls"] + cost.get("model_calls", 0) > limits.model_calls
        ):
            return f"Limits(model_calls={limits.model_calls})"
        if limits.tokens is not None and usage["input_tokens"] + usage["output_tokens"] >= limits.tokens:
            return f"Limits(tokens={limits.tokens})"
        if limits.cost is not None and usage["nanocost"] >= round(limits.cost * NANO):
            return f"Limits(cost={limits.cost})"
        return None
