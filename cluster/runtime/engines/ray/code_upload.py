"""Getting the user's own modules to hosts on other nodes."""

import hashlib
import importlib
import io
import os
import site
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from elenco.actors.errors import DefinitionError
from elenco.actors.protocol.failures import LIBRARY_FOLDERS

#: The variable that names a folder to send whole.
APP_FOLDER = "ELENCO_APP_FOLDER"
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
_INSTALLED = (*LIBRARY_FOLDERS, *site.getsitepackages())
_OUR_FOLDER = Path(__file__).parents[5]


@dataclass(frozen=True)
class Code:
    """The folders that the user's modules came from, and a copy of them for nodes that lack those folders."""

    folders: dict[str, str]  # each with its place in the archive
    archive: bytes

    @classmethod
    def collect(cls, *, copy: bool) -> "Code":
        folders = _folders()
        return cls(
            {str(folder): place for folder, place in folders.items()}, _archive(folders) if copy else b""
        )

    def install(self, *, local: bool, scratch: Path) -> None:
        folders = list(self.folders)
        if not local:
            copy = scratch / f"elenco-code-{hashlib.sha256(self.archive).hexdigest()[:24]}"
            if not copy.exists():
                with tempfile.TemporaryDirectory(dir=scratch) as draft:
                    Path(draft, "code").mkdir(0o700)  # every user of the node can enter Ray's folder
                    zipfile.ZipFile(io.BytesIO(self.archive)).extractall(Path(draft, "code"))
                    with suppress(OSError):  # another host on this node was quicker
                        Path(draft, "code").rename(copy)
            folders = [f"{copy}/{place}" for place in self.folders.values()]
        sys.path[:0] = folders
        importlib.invalidate_caches()


def sources() -> list[Path]:
    """What makes one version of an app: its modules, loaded or not, and its folder if it names one."""
    files = _files(_folders())
    return [file for name, file in sorted(files.items()) if file.suffix == ".py" or name.startswith("app/")]


def _folders() -> dict[Path, str]:
    searched = [Path(entry).absolute() for entry in sys.path]
    own = [
        each for each in searched if os.access(each, os.R_OK) and is_users_file(each) and each != _OUR_FOLDER
    ]
    app = _app_folder()
    return {
        folder: str("app" / folder.relative_to(app) if app and folder.is_relative_to(app) else number)
        for number, folder in enumerate(dict.fromkeys([*own, *(folder for _, folder in _user_modules())]))
    }


def _files(folders: dict[Path, str]) -> dict[str, Path]:
    """By name in the archive: every loaded module, the app's folder, and as many nearby files as fit."""

    def name(file: Path, folder: Path) -> str:
        return f"{folders[folder]}/{file.relative_to(folder)}"

    files, room = {name(file, folder): file for file, folder in _user_modules()}, MAX_BYTES
    if app := _app_folder():
        for file in _visible(app, app.rglob("*")):
            files[f"app/{file.relative_to(app)}"] = file
            if (room := room - file.stat().st_size) < 0:
                raise DefinitionError(
                    f"{app} holds over {MAX_BYTES // 2**20} MiB with {file.name}, which is too much to send. "
                    "Keep large files elsewhere on each node, such as on a volume.",
                    place=APP_FOLDER,
                )
    for folder in folders:
        for file in _nearby(folder):
            if name(file, folder) not in files and (size := file.stat().st_size) <= min(MAX_FILE_BYTES, room):
                files[name(file, folder)] = file
                room -= size
    return files


def _archive(folders: dict[Path, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in _files(folders).items():
            archive.write(file, name)
    return buffer.getvalue()


def _app_folder() -> Path | None:
    if not (named := os.environ.get(APP_FOLDER)):
        return None
    if not Path(named).is_dir():
        raise DefinitionError(
            f"{named!r} is not a folder. Name the one that holds your app.", place=APP_FOLDER
        )
    return Path(named).resolve()


def is_users_file(path: Path) -> bool:
    return not str(path).startswith(_INSTALLED) and "site-packages" not in path.parts


def _user_modules() -> list[tuple[Path, Path]]:
    """The file of each loaded module that is not installed, and the folder that it was imported from.

    A file may be there twice, if it was imported under two names from two folders.
    """
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] == "elenco":
            continue
        path = Path(file).absolute()
        spec = vars(module).get("__spec__")
        depth = (spec.name if spec else name).count(".") + (path.stem == "__init__")
        if is_users_file(path) and path.is_file() and depth < len(path.parents):
            found.append((path, path.parents[depth]))
    return found


def _nearby(folder: Path) -> Iterator[Path]:
    """What a tool may import or read later: the source and text files of a folder and its packages."""
    for path in sorted(folder.glob("[!.]*")):
        package = os.path.isfile(path / "__init__.py")  # noqa: PTH113 (Path.is_file raises where we may not read)
        files = path.rglob("*") if package else [path]
        yield from _visible(folder, (file for file in files if file.suffix in _SUFFIXES))


def _visible(folder: Path, paths: Iterable[Path]) -> Iterator[Path]:
    for path in sorted(paths):
        hidden = any(part.startswith((".", "__pycache__")) for part in path.relative_to(folder).parts)
        if not hidden and os.access(path, os.R_OK) and path.is_file():
            yield path
