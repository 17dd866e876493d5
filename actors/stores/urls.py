"""Store URLs."""

from pathlib import Path

from elenco.actors.errors import StoreError
from elenco.actors.stores.sqlite import SQLite
from elenco.actors.stores.store import Database

_SQLITE = "sqlite:///"


def resolve(url: str) -> str:
    """The same store's URL for a process with another working directory."""
    return f"{_SQLITE}{_path(url).expanduser().absolute()}"


def connect(url: str) -> Database:
    return SQLite(_path(url))


def _path(url: str) -> Path:
    if not isinstance(url, str) or not url.startswith(_SQLITE) or url in (_SQLITE, f"{_SQLITE}:memory:"):
        scheme, separator, _ = str(url).partition("://")  # the rest may hold a password
        raise StoreError(
            f"store='{scheme}{separator and '://...'}' does not name a SQLite file. "
            "Write sqlite:///relative/path.db or sqlite:////absolute/path.db."
        )
    return Path(url.removeprefix(_SQLITE))
