"""Showing that an owner lives by a lock that it holds, which the system releases when its process ends.

A lease has to be renewed, and a state actor that shares its process with the user's code cannot do that
while a tool blocks the event loop or a debugger has stopped every thread.
"""

import fcntl
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from elenco.actors.protocol.forks import keep_from_children


class FileLocks:
    """A file for each owner, beside a SQLite store. Use it in a transaction, so that owners take turns."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._held: dict[Path, BinaryIO] = {}

    def hold(self, owner: str) -> None:
        """Lock this owner's file, and remove those that dead owners have left."""
        for path in self._store.parent.iterdir():
            if path.name.startswith(self._path("").name) and not _is_locked(path):
                path.unlink(missing_ok=True)
        file = self._held[self._path(owner)] = self._path(owner).open("wb")
        fcntl.flock(file, fcntl.LOCK_EX)
        keep_from_children(file)

    def is_held(self, owner: str) -> bool:
        """Whether a living process has locked this owner's file."""
        return _is_locked(self._path(owner))

    def close(self) -> None:
        """Release and remove the files that we hold."""
        while self._held:
            path, file = self._held.popitem()
            with suppress(OSError):
                path.unlink()
            file.close()

    def _path(self, owner: str) -> Path:
        return self._store.with_name(f"{self._store.name}-owner-{owner}")


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
