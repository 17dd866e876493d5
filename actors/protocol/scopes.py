"""Whom a value of shared state belongs to."""

from typing import Literal

from elenco.actors.errors import RequestError
from elenco.actors.protocol.tenants import stored, tenant_of

Scope = Literal["session", "user", "app"]


def stored_scope(scope: str, session: str = "", user: str | None = None) -> str:
    if scope == "user" and user is None:
        raise RequestError("this run has no user, and so no user state. Start it with user_id=.")
    if scope == "app":
        return stored(tenant_of(session), "app")
    return f"session/{session}" if scope == "session" else f"user/{user}"


def kind_of(scope: Scope, operation: str) -> str:
    """The `kind` of an operation's record: "incr" in a session, or "user.incr"."""
    return operation if scope == "session" else f"{scope}.{operation}"


def parts_of(kind: str) -> tuple[str, str]:
    scope, _, operation = kind.rpartition(".")
    return scope or "session", operation
