"""A run's outcome and its whole tree, read from its journal."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self, cast

from elenco.actors.errors import ElencoError, RequestError
from elenco.actors.protocol import values
from elenco.actors.protocol.records import NANO, ROOT, UNSETTLED, Act, Record, Status

#: The records that begin and end a node of the tree.
BEGINNINGS, ENDS = (Act.CALLED, Act.BEGAN, Act.PAUSED), (Act.RETURNED, Act.ENDED, Act.ANSWERED)


@dataclass(frozen=True)
class Usage:
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # among the input tokens
    reasoning_tokens: int = 0  # among the output tokens
    cost: float = 0.0  # of the models that have prices

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> Self:
        counted = {each.name: counts.get(each.name, 0) for each in fields(cls) if each.name != "cost"}
        return cls(**counted, cost=counts.get("nanocost", 0) / NANO)


@dataclass(frozen=True)
class Pause:
    id: str
    kind: str  # "approval", "question", "error" or "unknown_outcome"
    path: str
    name: str  # of the tool, step or question
    details: Any  # for a tool, its arguments


@values.stored_as("step_output")
@dataclass(frozen=True)
class StepOutput:
    """What a step gave. `stop` ends its workflow. The runtime fills in `name` and the nested `steps`."""

    content: Any = None
    _: KW_ONLY
    success: bool = True
    error: str | None = None
    stop: bool = False
    name: str = ""
    steps: list["StepOutput"] = field(default_factory=list)


@dataclass(eq=False)
class Node:
    """One message to an actor, one pause, or one step: a model call, a tool call or a `ctx.step`."""

    position: str  # in the call tree, as in events
    kind: str  # "actor", "model", "tool", "step", "pause", or a pattern's own such as "attempt"
    name: str
    path: str
    input: Any
    started: float
    status: Status = "cancelled"
    output: Any = None
    error: ElencoError | None = None
    seconds: float | None = None
    #: When the message was handed to another host, after a crash, a restart or a drain.
    recoveries: list[float] = field(default_factory=list, repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)
    _spent: Counter[str] = field(default_factory=Counter, repr=False)

    @property
    def usage(self) -> Usage:
        """Of this node and all below it."""
        return Usage.of(sum((node._spent for node in self.walk()), Counter()))

    @property
    def retries(self) -> int:
        """How often this model call was tried again, or passed to a fallback."""
        return self._spent["retries"]

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Result:
    def __init__(self, run_id: str, session_id: str, records: list[Record]) -> None:
        self.run_id = run_id
        self.session_id = session_id
        self.created, self.updated = records[0].at, records[-1].at
        self._records = records
        self._last = next(record for record in reversed(records) if record.act == Act.STATUS)
        self.status = cast(Status, self._last.name)
        self.error = self._last.fault.error() if self._last.fault else None

    @property
    def input(self) -> Any:
        """The message that started the run."""
        first = (each for each in self._records if each.act == Act.CALLED or each.name == "queued")
        return next(first, self._records[0]).outcome()

    @property
    def output(self) -> Any:
        """The answer. Unless the run completed there is none, and this raises the reason."""
        if self.error:
            raise self.error
        if self.status in UNSETTLED:
            raise RequestError(f"run {self.run_id!r} is {self.status}. Wait for it with run.result().")
        if self.status != "completed":
            raise RequestError(
                f"run {self.run_id!r} is paused. Answer result.pauses, then wait for it again."
            )
        return next(r for r in reversed(self._records) if r.act == Act.RETURNED and r.call == ROOT).outcome()

    @cached_property
    def usage(self) -> Usage:
        counts: Counter[str] = Counter()
        for record in self._records:
            if record.usage:
                counts.update(record.usage)
        return Usage.of(counts)

    @cached_property
    def pauses(self) -> list[Pause]:
        waiting = values.decode(self._last.value) if self.status == "paused" else []
        paths = {record.position: record.name for record in self._records if record.act == Act.CALLED}
        pauses = {record.position: record for record in self._records if record.act == Act.PAUSED}
        return [
            Pause(p.position, p.kind, paths[p.call], p.name, p.outcome())
            for p in map(pauses.__getitem__, waiting)
        ]

    @cached_property
    def tree(self) -> Node | None:
        """The root's message and all that it led to, or None for a run that has not left its queue."""
        nodes: dict[str, Node] = {}
        for record in self._records:
            if record.act in BEGINNINGS and record.position not in nodes:
                nodes[record.position] = self._opened(record, nodes)
            elif record.act in ENDS:
                _close(nodes[record.position], record)
            elif record.act == Act.RESUMED and record.name != "answer":
                nodes[record.position].recoveries.append(record.at)
            if record.usage:
                _at_or_above(record.position, nodes)._spent.update(record.usage)
        for position in sorted(nodes.keys() - {ROOT}, key=_in_order):
            _at_or_above(position.rpartition(".")[0], nodes).children.append(nodes[position])
        return nodes.get(ROOT)

    @cached_property
    def steps(self) -> list[StepOutput]:
        """The steps that ran, each holding those inside it. One that was cut short is unsuccessful."""
        return list(_steps_below(self.tree)) if self.tree else []

    def _opened(self, record: Record, nodes: dict[str, Node]) -> Node:
        path = record.name if record.act == Act.CALLED else nodes[record.call].path
        name = record.name.rpartition("/")[2]
        kind = "pause" if record.act == Act.PAUSED else record.kind or "actor"
        node = Node(record.position, kind, name, path, record.outcome(), record.at)
        if self.status in ("running", "paused"):
            node.status = "paused" if kind == "pause" else self.status
        return node

    def __repr__(self) -> str:
        detail = f"output={self.output!r:.200}" if self.status == "completed" else f"error={self.error!r}"
        return f"Result(status={self.status!r}, {detail})"


def _steps_below(node: Node) -> Iterator[StepOutput]:
    for child in node.children:
        if child.kind != "step":
            yield from _steps_below(child)
            continue
        output = child.output
        if not isinstance(output, StepOutput):
            error = None if child.status == "completed" else str(child.error or child.status)
            output = StepOutput(output, success=error is None, error=error)
        yield replace(output, name=child.name, steps=list(_steps_below(child)))


def _at_or_above(position: str, nodes: Mapping[str, Node]) -> Node:
    while position not in nodes:
        position = position.rpartition(".")[0]
    return nodes[position]


def _close(node: Node, record: Record) -> None:
    node.output, node.seconds = values.decode(record.value), record.at - node.started
    node.error = record.fault.error() if record.fault else None
    node.status = record.status()


def _in_order(position: str) -> list[tuple[int, str]]:
    return [(len(part), part) for part in position.split(".")]
