"""What each operation on shared state does to a stored value."""

from typing import Any

from elenco.actors.errors import BadValue
from elenco.actors.protocol import values
from elenco.actors.protocol.scopes import StateOperation


def apply(
    operation: StateOperation, key: str, stored: bytes | None, operand: bytes
) -> tuple[bytes | None, bytes]:
    """Return the key's new value, or None for no value, and the operation's result."""
    match operation:
        case "get":
            return stored, values.encode([values.decode_opaque(stored)] if stored else [])
        case "set":
            return operand, values.NOTHING
        case "update":
            return operand, operand
        case "incr":
            total = values.encode(_sum(key, values.decode(stored) if stored else 0, values.decode(operand)))
            return total, total
        case "append":
            items = values.decode_opaque(stored) if stored else []
            if type(items) is not list:
                raise BadValue(
                    f"cannot append to state[{key!r}], which is not a list. Use set() or update()."
                )
            items.append(values.decode_opaque(operand))
            return values.encode(items, f"state[{key!r}]"), values.encode(len(items))
        case _:
            return None, values.NOTHING


def _sum(key: str, total: Any, amount: Any) -> Any:
    try:
        return total + amount + 0  # the 0 refuses two strings or two lists
    except (TypeError, ArithmeticError):
        raise BadValue(
            f"cannot add {amount!r:.40} to state[{key!r}], which is {total!r:.40}. incr() needs two numbers."
        ) from None
