"""The store of a runtime that names none: a private file under `.elenco/`, for one source file's root."""

import hashlib
import os
import re
import sys
from pathlib import Path

from elenco.actors.api.actor import Actor
from elenco.actors.errors import StoreError

FOLDER = Path(".elenco")

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")


def url_for(root: Actor, folder: Path = FOLDER) -> str:
    return f"sqlite:///{_claim(root, folder)}"


def _claim(root: Actor, folder: Path) -> Path:
    """The first source file to use a root's name gets `NAME.db`, and any other gets a store of its own."""
    source = _source_of(root, folder.parent)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_uid == os.getuid():
            folder.chmod(0o700)
        first = _first_claim(folder / f"{root.name}.source", source)
    except OSError as error:
        raise StoreError(
            f"the default store in {folder} cannot be used: {error.strerror}. Run in a writable folder, "
            "or give store=."
        ) from None
    store = folder / f"{root.name}.db"
    if first == source:
        return store
    tag = hashlib.sha256(os.fsencode(source)).hexdigest()[:6]
    own = folder / f"{root.name}.{re.sub(r'[^A-Za-z0-9_-]', '_', Path(source).stem)[:40]}-{tag}.db"
    if not own.exists() and store.exists():
        print(
            f"elenco: {FOLDER / store.name} belongs to {first!r}, so {source!r} gets {FOLDER / own.name}. "
            f"To go on with its runs and sessions, give store='sqlite:///{FOLDER / store.name}', "
            f"or --store sqlite:///{FOLDER / store.name} on the command line.",
            file=sys.stderr,
        )
    return own


def _source_of(root: Actor, here: Path) -> str:
    """A name that survives moving the folder and upgrading Python."""
    if (file := root.defining_file) is None:
        return "(interactive)"
    path = os.path.realpath(file)
    return _INSTALLED.sub("", path) if _INSTALLED.match(path) else os.path.relpath(path, here.resolve())


def _first_claim(file: Path, source: str) -> str:
    """The source that owns the name. A hard link is made atomically, so of two racing scripts one wins."""
    if not file.exists():
        draft = file.with_name(f"{file.name}.{os.urandom(4).hex()}")
        draft.write_bytes(os.fsencode(source))
        try:
            file.hardlink_to(draft)
        except FileExistsError:
            pass
        except OSError:  # this file system has no links
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    return os.fsdecode(file.read_bytes())
