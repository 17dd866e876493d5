"""A run's tree, with the process that each actor ran in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from elenco.actors.client.result import Node
from elenco.actors.models.chat import Message
from elenco.cluster.cli.terminal.text import one_line
from elenco.cluster.engines.engine import ActorInfo


def tree_lines(root: Node, actors: Iterable[ActorInfo]) -> Iterator[Text]:
    pids: dict[str, list[int]] = {}
    for actor in actors:
        pids.setdefault(actor.path, []).append(actor.pid)
    return _lines(root, pids, "", "")


def call_text(name: str, arguments: Any, limit: int | None = None) -> str:
    """A tool call as it would be written in code."""
    if isinstance(arguments, dict):
        arguments = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"{name}({one_line('' if arguments is None else arguments, limit)})"


def _lines(node: Node, pids: Mapping[str, Sequence[int]], first: str, rest: str) -> Iterator[Text]:
    yield Text.assemble((first, "dim"), _label(node, pids))
    children = list(_children(node))
    for child in children:
        branch, trunk = ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        yield from _lines(child, pids, rest + branch, rest + trunk)


def _children(node: Node) -> Iterator[Node]:
    """A tool that asks other actors, as a delegation does, is shown as those actors."""
    for child in node.children:
        asks = child.children and all(each.kind == "actor" for each in child.children)
        yield from child.children if child.kind == "tool" and asks else [child]


def _label(node: Node, pids: Mapping[str, Sequence[int]]) -> Text:
    if node.kind == "actor":
        label = Text.assemble((node.name, "bold cyan"))
        if node.path in pids:
            label.append(f"  pid {', '.join(map(str, pids[node.path]))}", "magenta")
    elif node.kind == "model":
        label = Text.assemble((f"model {_decision(node.output)}".rstrip(), "dim"))
    else:
        label = Text.assemble((call_text(node.name, node.input, 60), "green"))
    if node.seconds is not None:
        label.append(
            f"  {node.seconds:.2f} s" if node.seconds >= 1 else f"  {node.seconds * 1000:.0f} ms", "dim"
        )
    if node.status != "completed":
        label.append(f"  {node.status}", "red")
    return label


def _decision(reply: Any) -> str:
    if not isinstance(reply, Message):
        return ""
    return one_line(
        f"calls {', '.join(call.name for call in reply.tool_calls)}" if reply.tool_calls else "answers"
    )
