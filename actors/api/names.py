"""What actors, tools, steps and events may be called."""

import re
from collections import Counter
from collections.abc import Iterable

from elenco.actors.errors import DefinitionError

# Names become tool names, and model servers accept only these.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def require_name(name: object) -> str:
    """Return the name, or raise `DefinitionError` if a model server would refuse it as a tool's."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(f"{name!r} cannot be a name. Use 1 to 64 letters, digits, '_' or '-'.")
    return name


def require_unique(place: str, what: str, names: Iterable[str]) -> None:
    """Raise `DefinitionError` if a name occurs twice."""
    for name, count in Counter(names).items():
        if count > 1:
            raise DefinitionError(f"{count} {what} are named {name!r}. Give each its own name.", place=place)
