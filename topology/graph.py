"""A graph of actors, whose edges are either the flow of data or the right to delegate."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

from elenco.actors import (
    Actor,
    ActorOptions,
    Agent,
    Arrow,
    Context,
    DefinitionError,
    Sketch,
    delegation,
    require_actors,
    require_choice,
)
from elenco.topology.common import listed
from elenco.topology.dependencies import cycle_in, run_when_ready


class Graph(Actor):
    """Every root gets the input. One end gives the output, and several give a dict by name.

    In `"workflow"` mode a node runs once, when its predecessors have finished, and the ends are the nodes
    with no edge out. In `"delegate"` mode each edge is a tool of its source, and the ends are the roots.
    By default the roots are the nodes with no edge in.

    Example:
        review = Graph("review", edges=[(draft, legal), (draft, style), (legal, merge), (style, merge)])
    """

    def __init__(
        self,
        name: str,
        *,
        edges: Iterable[tuple[Actor, Actor]],
        mode: Literal["workflow", "delegate"] = "workflow",
        roots: Iterable[Actor | str] | None = None,
        **options: Unpack[ActorOptions],
    ) -> None:
        require_choice(name, "mode", mode, ("workflow", "delegate"))
        pairs = list(edges)
        if odd := [edge for edge in pairs if not (isinstance(edge, tuple | list) and len(edge) == 2)]:
            raise DefinitionError(f"{odd[0]!r:.80} is not an edge. Write (source, target).", place=name)
        chosen = [roots] if isinstance(roots, Actor | str) else list(roots or ())
        mentioned = [node for edge in pairs for node in edge] + [r for r in chosen if not isinstance(r, str)]
        nodes = {node.name: node for node in require_actors(name, {id(n): n for n in mentioned}.values())}
        if not nodes:
            raise DefinitionError("it has no nodes. Give it edges=[(source, target)].", place=name)
        self.mode = mode
        self.edges = list(dict.fromkeys((source.name, target.name) for source, target in pairs))
        self._before: dict[str, list[str]] = {node: [] for node in nodes}
        self._after: dict[str, list[str]] = {node: [] for node in nodes}
        for source, target in self.edges:
            self._before[target].append(source)
            self._after[source].append(target)
        members = _delegating(name, nodes, self._after) if mode == "delegate" else nodes
        super().__init__(name, members=members.values(), **options)
        named = dict.fromkeys(root if isinstance(root, str) else root.name for root in chosen)
        self.roots = list(named) or [node for node in nodes if not self._before[node]] or list(nodes)[:1]
        self._validate()

    async def receive(self, ctx: Context, message: Any) -> Any:
        async def visit(node: str, inputs: dict[str, Any]) -> Any:
            return await ctx.ask(node, _one_or_all(inputs) if inputs else message)

        if self.mode == "delegate":
            return _one_or_all(await run_when_ready(ctx, dict.fromkeys(self.roots, ()), visit))
        outputs = await run_when_ready(ctx, self._before, visit)
        return _one_or_all({node: output for node, output in outputs.items() if not self._after[node]})

    def sketch(self) -> Sketch:
        return Sketch(
            self.name, f"Graph, {self.mode}", super().sketch().parts, [Arrow(*e) for e in self.edges]
        )

    def _validate(self) -> None:
        def refuse(fact: str) -> DefinitionError:
            return DefinitionError(fact, place=self.name)

        if self.mode == "workflow" and (cycle := cycle_in(self._before)):
            raise refuse(f"its edges form a cycle, {cycle}. Use mode='delegate', or a Workflow with a Loop.")
        for root in self.roots:
            if root not in self._before:
                raise refuse(f"its root {root!r} is not one of {listed(self._before)}.")
            if self.mode == "workflow" and self._before[root]:
                raise refuse(f"its root {root!r} has an edge in. Remove the edge, or the root.")
        reached, pending = set(self.roots), list(self.roots)
        while pending:
            pending += (new := set(self._after[pending.pop()]) - reached)
            reached |= new
        if lost := [node for node in self._before if node not in reached]:
            raise refuse(f"no root leads to {listed(lost)}. Add an edge, or name more roots=.")


def _one_or_all(outputs: dict[str, Any]) -> Any:
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def _delegating(
    place: str, nodes: Mapping[str, Actor], after: Mapping[str, Sequence[str]]
) -> dict[str, Actor]:
    """The nodes, with each agent replaced by a twin that has its targets as tools."""
    twins: dict[str, Agent] = {}
    for name, node in nodes.items():
        if after[name] and not isinstance(node, Agent):
            raise DefinitionError(
                f"{name!r} has no model to delegate with. Start edges at agents, or use mode='workflow'.",
                place=place,
            )
        if after[name] and isinstance(node, Agent):
            twins[name] = node.copy()
    members = {**nodes, **twins}
    for name, twin in twins.items():
        for own in twin.members:
            if own.name in after[name] and own is not members[own.name]:
                raise DefinitionError(
                    f"{name!r} has a member and an edge both named {own.name!r}. Rename one.", place=place
                )
        twin.equip(*(delegation(members[target]) for target in after[name]))
    return members
