"""Getting definitions, and the user's own modules, to hosts on other nodes."""

import atexit
import importlib
import io
import os
import shutil
import site
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from weakref import WeakKeyDictionary

from ray import cloudpickle

from elenco.actors.errors import DefinitionError
from elenco.actors.kernel.actor import Actor
from elenco.actors.kernel.directory import Directory

MAX_BYTES = 64 * 2**20
MAX_FILE_BYTES = 2**20
_SUFFIXES = {
    ".py",
    ".txt",
    ".md",
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".csv",
    ".sql",
    ".html",
    ".j2",
    ".jinja",
}


class Pickling:
    """Definitions travel by Ray's serialiser. They are never stored."""

    def __init__(self) -> None:
        self._packed: WeakKeyDictionary[Actor, bytes] = WeakKeyDictionary()
        self.unpack = lru_cache(256)(cloudpickle.loads)

    def pack(self, actor: Actor) -> bytes:
        if actor not in self._packed:
            try:
                self._packed[actor] = cloudpickle.dumps(actor)
            except Exception as error:
                raise _blame(actor, error) from None
        return self._packed[actor]


def _blame(root: Actor, error: Exception) -> DefinitionError:
    """Name the innermost part that cannot be serialised."""
    place, part = root.name, "it"
    for path, actor in reversed(Directory(root).actors.items()):
        if _fails(actor):
            tools = getattr(actor, "tools", {})
            # A leader's own tools are its methods, which fail whenever any other part of it does.
            failing = (name for name, tool in tools.items() if _fails(tool) and not hasattr(actor, name))
            place, part = path, next((f"its tool {name!r}" for name in failing), "it")
            break
    return DefinitionError(
        f"{part} cannot be sent to another process: {error}. Create locks, connections and clients "
        "inside the function, or at the top of a module that the function is imported from.",
        place=place,
    )


def _fails(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return True
    return False


@dataclass(frozen=True)
class Code:
    """The folders that the user's modules came from, and a copy of them for nodes that lack those folders."""

    folders: list[str]
    archive: bytes

    @classmethod
    def collect(cls, *, copy: bool) -> "Code":
        modules = _user_modules()
        buffer, size = io.BytesIO(), 0
        folders = list(dict.fromkeys(modules.values()))
        nearby = {
            file: folder for folder in folders if copy for file in _nearby(folder) if file not in modules
        }
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for file, folder in (modules | nearby).items() if copy else ():
                size += (length := file.stat().st_size)
                if file in modules or (
                    length <= MAX_FILE_BYTES and size <= MAX_BYTES and os.access(file, os.R_OK)
                ):
                    archive.write(file, f"{folders.index(folder)}/{file.relative_to(folder)}")
                else:
                    size -= length
        return cls([str(folder) for folder in folders], buffer.getvalue())

    def install(self, *, local: bool) -> None:
        folders = self.folders
        if not local:
            copy = tempfile.mkdtemp(prefix="elenco-code-")
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
            zipfile.ZipFile(io.BytesIO(self.archive)).extractall(copy)
            folders = [f"{copy}/{number}" for number in range(len(folders))]
        sys.path[:0] = folders
        importlib.invalidate_caches()


def _user_modules() -> dict[Path, Path]:
    """The file of each loaded module that is not installed, and the folder that it was imported from."""
    installed = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages())
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or file.startswith(installed) or name.partition(".")[0] == "elenco":
            continue
        path = Path(file).absolute()
        spec = vars(module).get("__spec__")
        depth = (spec.name if spec else name).count(".") + (path.stem == "__init__")
        if "site-packages" not in path.parts and path.is_file() and depth < len(path.parents):
            found[path] = path.parents[depth]
    return found


def _nearby(folder: Path) -> Iterator[Path]:
    """What a tool may import or read later: the source and text files of a folder and its packages."""
    for path in sorted(folder.glob("[!.]*")):
        if os.path.isfile(path / "__init__.py"):  # noqa: PTH113 (Path.is_file raises in a folder we may not read)
            yield from (file for file in path.rglob("[!.]*") if file.suffix in _SUFFIXES and file.is_file())
        elif path.suffix in _SUFFIXES and path.is_file():
            yield path
