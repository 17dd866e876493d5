"""Where a definition was made: which file it belongs to, and how to recognise it in another process."""

import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FrameType

from elenco.actors.protocol.failures import LIBRARY_FOLDERS

#: A script has the first. Jupyter and VS Code name their notebook in the others.
_FILE_VARIABLES = ("__file__", "__session__", "__vsc_ipynb_file__")
_INSTALLED_FOLDERS = tuple(f"{each}{os.sep}" for each in (*LIBRARY_FOLDERS, sysconfig.get_path("scripts")))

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
    """The script or module that is making a definition, or None at an interactive prompt.

    That is the outermost of the user's frames, since two apps may share a function that builds agents.
    """
    files: list[Path | None] = []
    for frame in _stack():
        if str(frame.f_globals.get("__name__")).partition(".")[0] != "elenco":
            names = map(frame.f_globals.get, _FILE_VARIABLES)
            files.append(next((_absolute(name) for name in names if isinstance(name, str)), None))
            if frame.f_code.co_name == "<module>":
                break
    own = [file for file in files if not str(file).startswith(_INSTALLED_FOLDERS)]
    return own[-1] if own else next(iter(files), None)


@lru_cache(1024)
def _absolute(name: str) -> Path:
    return Path(name).absolute()


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back
