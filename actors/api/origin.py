"""Where a definition was made: which file it belongs to, and how to recognise it in another process."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FrameType

#: A script has the first. Jupyter and VS Code name their notebook in the others.
_FILE_VARIABLES = ("__file__", "__session__", "__vsc_ipynb_file__")

_made_during_import: Counter[tuple[str, str]] = Counter()


def new_identity(name: str) -> Hashable:
    """A value that is equal for a definition and its copies, and differs between namesakes.

    A host gets one copy by pickle, and makes another when it imports the user's module. An import makes
    the same definitions in the same order in every process, so their order identifies them.
    """
    module = next((f.f_globals.get("__name__") for f in _stack() if f.f_code.co_name == "<module>"), None)
    if module in (None, "__main__"):
        return object()  # no host can make this one again
    _made_during_import[key := (str(module), name)] += 1
    return (*key, _made_during_import[key])


def defining_file() -> Path | None:
    """The file whose code is calling a constructor, or None at an interactive prompt."""
    for frame in _stack():
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] != "elenco" and frame.f_code.co_name != "__init__":
            names = map(frame.f_globals.get, _FILE_VARIABLES)
            return next((_absolute(name) for name in names if isinstance(name, str)), None)
    return None


@lru_cache(1024)
def _absolute(name: str) -> Path:
    return Path(name).absolute()


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back
