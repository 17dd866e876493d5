"""Listing and deleting runs and sessions."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from elenco.actors.stores.store import Database


class Catalog:
    def __init__(self, database: "Database", flush: Callable[[], None]) -> None:
        self._execute = database.execute
        self._flush = flush
