"""What a run's journal adds up to: its open calls, pauses and usage. There is no I/O here."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from elenco.actors.protocol import records, values, wire
from elenco.actors.protocol.records import ROOT, CallEnded, CallSuspended, Metered, Record
from elenco.actors.protocol.runs import NANO, RunRequest
from elenco.actors.protocol.screening import Edit, carried_over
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
    #: What a new attempt needs for replay, by type of record, position and attempt.
    journal: dict[tuple[type, str, int], Record] = field(default_factory=dict)
    children: dict[str, "Call"] = field(default_factory=dict)  # the open ones
    outcome: CallEnded | None = None
    suspension: CallSuspended | None = None
    #: Its definition and history are never stored. After a restart the parent sends its ask again.
    ask: wire.Ask | None = None
    #: The message as `before_run` hooks have left it, here or further down, or None if one refused it.
    screened: bytes | None = None
    #: What the hooks of those that it asked made of their messages. It has yet to be applied to `screened`.
    edits: set[Edit] = field(default_factory=set)

    def screen(self) -> bytes | None:
        """Its message, without what any hook at or below it took out, or None if one refused it."""
        calls = [self]
        for call in calls:
            calls += call.children.values()
        for call in reversed(calls):
            if call.edits and call.screened is not None:
                call.screened = carried_over(call.screened, call.edits)
            call.edits.clear()
            if call.parent and call.screened != call.message:
                call.parent.edits.add((call.message, call.screened))
        return self.screened

    def visible_message(self) -> bytes:
        return self.screen() or values.encode(LEFT_OUT)

    def recorded(self, record: Record, kind: type[Record] | None = None) -> Record | None:
        """What its attempt has at its position already, of its own type or of another."""
        return self.journal.get((kind or type(record), record.position, record.attempt))

    def descends_from(self, other: "Call") -> bool:
        return self.run_state is other.run_state and self.position.startswith(f"{other.position}.")

    def in_doubt(self) -> list[records.StepStarted]:
        """The guarded steps, here and below, that began and have not ended."""
        ended = {each.position for each in self.journal.values() if isinstance(each, records.StepEnded)}
        started = (each for each in self.journal.values() if isinstance(each, records.StepStarted))
        own = [step for step in started if step.guarded and step.position not in ended]
        return own + [step for child in self.children.values() for step in child.in_doubt()]

    def header(self, position: str) -> tuple[str, str, int, float]:
        """The first fields of a record about this call that the state actor makes itself."""
        return position, self.position, self.attempt, time.time()

    def note(self, record: Record) -> None:
        self.journal[type(record), record.position, record.attempt] = record


class RunState:
    def __init__(self, run_request: RunRequest, number: int) -> None:
        self.run_request = run_request
        self.number = number
        self.status = "queued"
        self.records: list[Record] = []
        self.tree = CallTree(self.records, members_screen=run_request.members_screen)
        self.calls: dict[str, Call] = {}
        self.pauses: dict[str, records.PauseOpened] = {}
        self.answers: dict[str, records.PauseAnswered] = {}
        self.usage: Counter[str] = Counter()
        self._worked = 0.0
        self._since: float | None = None

    def apply(self, record: Record) -> None:
        if record.position == ROOT and _takes_the_run_up(record):
            # The run may have had no runtime since its last record, and that time was not work.
            self._worked, self._since = self.seconds_at_work(self.records[-1].at), record.at
        self.records.append(record)
        if isinstance(record, Metered) and record.usage:
            self.usage.update(record.usage)
        call = self.calls.get(record.call)
        if isinstance(record, records.RunStatus):
            self._worked = self.seconds_at_work(record.at)
            self._since = record.at if record.status == "running" else None
            self.status = record.status
        elif isinstance(record, records.CallStarted):
            self._start_call(call, record)
        elif call:
            self._apply_to(call, record)

    def _start_call(self, parent: Call | None, record: records.CallStarted) -> None:
        depth = parent.depth + 1 if parent else 1
        call = Call(self, record.position, parent, record.path, record.message, depth, record.at)
        call.screened = record.message
        self.calls[record.position] = call
        if parent:
            call.quiet = record.quiet or parent.quiet
            parent.children[call.position] = call
            parent.note(record)

    def _apply_to(self, call: Call, record: Record) -> None:
        call.note(record)
        match record:
            case records.StepEnded(kind="hook", name="before_run"):
                if record.failure or record.value != values.NOTHING:
                    call.screened = None if record.failure else record.value
            case CallEnded():
                if call.screen() != call.message:
                    record = replace(record, screened=call.visible_message())
                call.outcome, call.ask = record, None
                call.journal.clear()
                if call.parent:
                    del call.parent.children[call.position]
                    call.parent.note(record)
            case CallSuspended():
                call.suspension = record
            case records.CallResumed():
                call.attempt, call.since, call.suspension = record.attempt, record.at, None
                call.crashes += record.reason == "crash"
            case records.PauseOpened():
                self.pauses[record.position] = record
            case records.PauseAnswered():
                self.answers[record.position] = record

    def current(self, position: str, attempt: int) -> Call | None:
        """The call, if this attempt at it may still write. This is the fence against replaced hosts."""
        call = self.calls.get(position)
        return call if call and call.attempt == attempt and not (call.outcome or call.suspension) else None

    def still_waits(self, call: Call) -> bool:
        return call.suspension is not None and self.answers.keys().isdisjoint(call.suspension.pauses)

    def deadlines(self) -> dict[str, float]:
        """When each pause that a paused run waits for expires, for those that do."""
        suspension = self.calls[ROOT].suspension
        waiting = map(self.pauses.__getitem__, suspension.pauses if suspension else ())
        return {pause.position: pause.at + pause.timeout for pause in waiting if pause.timeout}

    def seconds_at_work(self, now: float) -> float:
        return self._worked + (0 if self._since is None else now - self._since)

    def busiest(self) -> list[tuple[str, int]]:
        """The paths of the actors that made the most model calls, with their counts."""
        used: Counter[str] = Counter()
        for record in self.records:
            if isinstance(record, Metered) and record.usage:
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


def _takes_the_run_up(record: Record) -> bool:
    resumed = isinstance(record, records.CallResumed) and record.reason in ("answer", "recovery")
    return resumed or isinstance(record, records.CallStarted)
