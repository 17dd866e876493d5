"""Getting the user's own modules to hosts on other nodes."""

import hashlib
import importlib
import io
import os
import site
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
_INSTALLED = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages())
_OUR_FOLDER = Path(__file__).parents[3]


@dataclass(frozen=True)
class Code:
    """The folders that the user's modules came from, and a copy of them for nodes that lack those folders."""

    folders: list[str]
    archive: bytes

    @classmethod
    def collect(cls, *, copy: bool) -> "Code":
        modules = user_modules()
        searched = [Path(entry).absolute() for entry in sys.path]
        own = [
            each for each in searched if os.access(each, os.R_OK) and _is_users(each) and each != _OUR_FOLDER
        ]
        folders = list(dict.fromkeys([*own, *modules.values()]))
        return cls([str(folder) for folder in folders], _archive(folders, modules) if copy else b"")

    def install(self, *, local: bool, scratch: Path) -> None:
        folders = self.folders
        if not local:
            copy = scratch / f"elenco-code-{hashlib.sha256(self.archive).hexdigest()[:24]}"
            if not copy.exists():
                with tempfile.TemporaryDirectory(dir=scratch) as draft:
                    Path(draft, "code").mkdir()
                    zipfile.ZipFile(io.BytesIO(self.archive)).extractall(Path(draft, "code"))
                    with suppress(OSError):  # another host on this node was quicker
                        Path(draft, "code").rename(copy)
            folders = [f"{copy}/{number}" for number in range(len(folders))]
        sys.path[:0] = folders
        importlib.invalidate_caches()


def _archive(folders: list[Path], modules: dict[Path, Path]) -> bytes:
    """Every loaded module, and as many of the files beside them as fit."""
    files, room = dict.fromkeys(modules.items()), MAX_BYTES
    for folder in folders:
        for file in _nearby(folder):
            if (size := file.stat().st_size) <= min(MAX_FILE_BYTES, room) and os.access(file, os.R_OK):
                files[file, folder] = None
                room -= size
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file, folder in files:
            archive.write(file, f"{folders.index(folder)}/{file.relative_to(folder)}")
    return buffer.getvalue()


def _is_users(path: Path) -> bool:
    return not str(path).startswith(_INSTALLED) and "site-packages" not in path.parts


def user_modules() -> dict[Path, Path]:
    """The file of each loaded module that is not installed, and the folder that it was imported from."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] == "elenco":
            continue
        path = Path(file).absolute()
        spec = vars(module).get("__spec__")
        depth = (spec.name if spec else name).count(".") + (path.stem == "__init__")
        if _is_users(path) and path.is_file() and depth < len(path.parents):
            found[path] = path.parents[depth]
    return found


def _nearby(folder: Path) -> Iterator[Path]:
    """What a tool may import or read later: the source and text files of a folder and its packages."""
    for path in sorted(folder.glob("[!.]*")):
        package = os.path.isfile(path / "__init__.py")  # noqa: PTH113 (Path.is_file raises where we may not read)
        for file in sorted(path.rglob("*")) if package else [path]:
            hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
            if file.suffix in _SUFFIXES and not hidden and file.is_file():
                yield file
