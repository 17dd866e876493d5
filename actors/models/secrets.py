"""Keys go into requests, and nowhere else."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeGuard

from elenco.actors.errors import DefinitionError


def conceal(text: str, secrets: Iterable[str]) -> str:
    """Servers quote the key that they refuse, with or without the "Bearer" before it."""
    for secret in sorted({word for each in secrets for word in each.split()[-1:]}, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) > 5 else text
    return text


def fits_a_header(value: object) -> TypeGuard[str]:
    """Whether the value is one line of ASCII text."""
    return isinstance(value, str) and value.isascii() and value.strip().isprintable()


def require_headers(place: str, headers: Mapping[str, str]) -> dict[str, str]:
    """HTTP libraries refuse a bad header too, but they quote it."""
    for name, value in headers.items():
        if not (fits_a_header(value) and re.fullmatch(r"[\w-]+", str(name), re.ASCII)):
            raise DefinitionError(f"the header {name!r:.40} must be one line of ASCII text.", place=place)
    return {name.title(): value.strip() for name, value in headers.items()}
