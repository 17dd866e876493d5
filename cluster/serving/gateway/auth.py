"""Who may use a gateway: its keys, or without any, programs on this machine."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from elenco.actors.errors import BadValue, DefinitionError
from elenco.actors.protocol.tenants import require_tenant
from elenco.cluster.serving.gateway.errors import Refusal

VARIABLE = "ELENCO_API_KEYS"


@dataclass(frozen=True)
class Authenticator:
    """Maps a request's key to a tenant. Without keys, it refuses requests that other sites send."""

    #: Each key's tenant, by the key's hash, so that the time of a lookup says nothing of the keys.
    tenants: Mapping[bytes, str] = field(default_factory=dict, repr=False)
    #: Only requests that name this machine are served.
    local: bool = True

    @classmethod
    def of(cls, keys: str, host: str, *, allow_anonymous: bool = False) -> Self:
        """From the text of ELENCO_API_KEYS. Any `host` but loopback needs keys, or `allow_anonymous`."""
        tenants = _parsed(keys)
        if tenants and allow_anonymous:
            raise DefinitionError(
                f"it cannot go with the keys in {VARIABLE}. Drop one of them.", place="--allow-anonymous"
            )
        if not (tenants or allow_anonymous or is_loopback(host)):
            raise DefinitionError(
                f"other machines can reach {host!r}, and there are no keys. Set {VARIABLE}, or let "
                "everyone in with --allow-anonymous.",
                place="--host",
            )
        return cls(tenants, local=not (tenants or allow_anonymous))

    def tenant(self, headers: Mapping[str, str]) -> str:
        """The caller's tenant, which is empty for the unnamed one. Raises `Refusal` for a stranger."""
        if not self.tenants:
            self._require_own_site(headers)
            return ""
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or (tenant := self.tenants.get(_hashed(key.strip()))) is None:
            raise Refusal(
                401, "Unauthorized", "this gateway needs one of its keys. Send 'Authorization: Bearer KEY'."
            )
        return tenant

    def _require_own_site(self, headers: Mapping[str, str]) -> None:
        """A browser sends another site's requests too, and that site can point its own name at loopback."""
        host = headers.get("host", "localhost")
        try:
            name, origin = (
                urlsplit(f"//{host}").hostname or "",
                urlsplit(headers.get("origin", f"//{host}")).netloc,
            )
        except ValueError:
            name = origin = ""
        if self.local and not is_loopback(name):
            raise Refusal(
                403,
                "Forbidden",
                f"without keys, this gateway answers only as localhost. Use that name, or set {VARIABLE}.",
            )
        if origin != host or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Refusal(
                403, "Forbidden", "another site's page cannot use this gateway. Call it from your server."
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _parsed(keys: str) -> dict[bytes, str]:
    """Errors give a key's place in the list, and never the key."""
    tenants: dict[bytes, str] = {}
    for number, entry in enumerate(filter(None, map(str.strip, re.split(r"[,\n]", keys))), 1):
        name, colon, key = map(str.strip, entry.rpartition(":"))
        try:
            tenant = require_tenant(name) if colon else ""
        except BadValue:
            key = ""
        if not re.fullmatch(r"[\w.~+/=-]+", key, re.ASCII):
            raise DefinitionError(
                f"entry {number} is not KEY or TENANT:KEY. A tenant's name has letters, digits "
                "and . _ -, and a key also ~ + / =. Separate entries with commas.",
                place=VARIABLE,
            )
        if tenants.setdefault(_hashed(key), tenant) != tenant:
            raise DefinitionError(
                f"entry {number} repeats another tenant's key. Give each its own.", place=VARIABLE
            )
    return tenants


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
