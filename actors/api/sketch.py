"""A topology's shape, and two ways to draw it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Arrow(NamedTuple):
    """An arrow between two parts of a `Sketch`, by their names."""

    source: str
    target: str
    label: str = ""


@dataclass(frozen=True)
class Sketch:
    """With `arrows`, a box whose parts point to each other by name. Without, a hub for its parts."""

    name: str
    kind: str
    parts: Sequence["Sketch"] = ()
    arrows: Sequence[Arrow] | None = None

    def tree(self) -> str:
        """The drawing for a terminal."""
        return "\n".join(self._branches())

    def mermaid(self) -> str:
        """The drawing as a Mermaid flowchart."""
        ids = (f"n{number}" for number in itertools.count())  # a name such as `end` cannot be an id
        return "\n".join(["flowchart TD", *(f"    {line}" for line in self._chart(next(ids), ids))])

    def _branches(self, note: str = "") -> Iterator[str]:
        yield f"{self.name} ({self.kind}){note}"
        for number, part in enumerate(self.parts, 1):
            first, rest = ("└── ", "    ") if number == len(self.parts) else ("├── ", "│   ")
            leaving = (arrow for arrow in self.arrows or () if arrow.source == part.name)
            targets = ", ".join(f"{a.target} [{a.label}]" if a.label else a.target for a in leaving)
            for row, line in enumerate(part._branches(targets and f" → {targets}")):
                yield (rest if row else first) + line

    def _chart(self, id: str, ids: Iterator[str]) -> Iterator[str]:
        label, named = f'"{self.name} ({self.kind})"', {part.name: next(ids) for part in self.parts}
        parts = (line for part in self.parts for line in part._chart(named[part.name], ids))
        if self.arrows is None:
            yield f"{id}[{label}]"
            yield from parts
            yield from (f"{id} --> {part}" for part in named.values())
        else:
            yield f"subgraph {id} [{label}]"
            yield from (f"    {line}" for line in parts)
            for source, target, text in self.arrows:
                yield f"    {named[source]} -->{f'|{text}|' if text else ''} {named[target]}"
            yield "end"
