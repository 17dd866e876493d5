"""The addresses of a topology's actors: `desk`, `desk/orders` and so on."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel.actor import Actor

MAX_ACTORS = 100_000


class Directory:
    def __init__(self, root: Actor) -> None:
        if not isinstance(root, Actor):
            raise DefinitionError(
                f"{root!r} is not an actor. Pass an agent, a pattern or an @actor function."
            )
        self.root = root
        #: Breadth first, so siblings are neighbours and dealing paths out to nodes spreads them.
        self.actors: dict[str, Actor] = {}
        pending = deque([(root.name, root)])
        while pending:
            path, actor = pending.popleft()
            self.actors[path] = actor
            pending += ((f"{path}/{member.name}", member) for member in actor.members)
            if len(self.actors) > MAX_ACTORS:
                raise DefinitionError(f"a topology may hold at most {MAX_ACTORS:,} actors.", place=root.name)
        self._paths = {id(actor): path for path, actor in reversed(self.actors.items())}

    def check(self) -> None:
        for path, actor in self.actors.items():
            try:
                actor.check()
            except DefinitionError as error:
                raise DefinitionError(error.message, place=path) from None

    def initial_state(self) -> Mapping[str, Any]:
        """Every actor's seed for a new session. Where two set one key, the outer one wins."""
        return {key: value for a in reversed(self.actors.values()) for key, value in a.initial_state.items()}

    def find(self, asker: str, target: Actor | str) -> str | None:
        """The path that `asker` means by `target`, or None for an actor outside the topology."""
        if isinstance(target, Actor):
            # By name first: a module imported on a host holds copies of the actors that were sent to it.
            member = f"{asker}/{target.name}"
            return member if member in self.actors else self._paths.get(id(target))
        scope = asker
        while scope:
            if (path := f"{scope}/{target}") in self.actors:
                return path
            scope = scope.rpartition("/")[0]
        return target if target in self.actors else None
