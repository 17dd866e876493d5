"""`ctx.state`: the shared values of a session, a user or the app, changed atomically by the state actor."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from elenco.actors.errors import ActorError
from elenco.actors.host import threads
from elenco.actors.host.threads import from_any_thread
from elenco.actors.protocol import values, wire
from elenco.actors.protocol.records import Act, Record, require_id
from elenco.actors.protocol.scopes import Scope, kind_of, stored_scope

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation

# Updates of one key take turns within a process, so only those from other hosts can collide.
_turns: WeakValueDictionary[tuple[int, str, str], asyncio.Lock] = WeakValueDictionary()


class State:
    """Each operation commits together with its journal record, so it happens exactly once."""

    def __init__(self, activation: "Activation", scope: Scope) -> None:
        self._activation = activation
        self._loop = activation.loop
        self._scope = scope
        self._stored = stored_scope(scope, activation.delivery.session, activation.delivery.user)

    @from_any_thread
    async def get(self, key: str, default: Any = None) -> Any:
        found = await self._apply("get", key)
        return found[0] if found else default

    @from_any_thread
    async def set(self, key: str, value: Any) -> None:
        await self._apply("set", key, value)

    @from_any_thread
    async def incr(self, key: str, amount: float = 1) -> Any:
        """Add to a number, which starts at 0, and return the sum."""
        return await self._apply("incr", key, amount)

    @from_any_thread
    async def append(self, key: str, item: Any) -> int:
        """Add to a list, which starts empty, and return its length."""
        return int(await self._apply("append", key, item))

    @from_any_thread
    async def delete(self, key: str) -> None:
        await self._apply("delete", key)

    @from_any_thread
    async def update(self, key: str, function: Callable[[Any], Any], default: Any = None) -> Any:
        """Replace the value with `function(value)` and return it. The function may run more than once."""

        async def compare_and_set(position: str) -> Record:
            record, turn = None, (id(self._loop), self._stored, key)
            async with _turns.setdefault(turn, asyncio.Lock()):
                while record is None:
                    old = (await self._read(key)).get(key)
                    new = await threads.call(function, values.decode(old or values.encode(default)))
                    # Only a failure or a cancel leaves an act without a record, so it must not succeed now.
                    if self._activation.journal.was_passed(position):
                        raise ActorError(f"the update of state[{key!r}] failed when it was first tried.")
                    record = await self._change(position, "update", key, new, old)
            return record

        return await self._act("update", key, compare_and_set)

    @from_any_thread
    async def peek(self, key: str | None = None) -> dict[str, Any]:
        """All the values as they are now, or one. It is not journaled, so use it only in a tool or a step."""
        found = await self._read(None if key is None else require_id("a state key", key))
        return {name: values.decode(value) for name, value in found.items()}

    async def _apply(self, operation: wire.Operation, key: str, operand: Any = None) -> Any:
        async def change(position: str) -> Record:
            record = await self._change(position, operation, key, operand)
            assert record is not None
            return record

        return await self._act(operation, key, change)

    async def _act(
        self, operation: wire.Operation, key: str, perform: Callable[[str], Awaitable[Record]]
    ) -> Any:
        kind, name = kind_of(self._scope, operation), require_id("a state key", key)
        return (await self._activation.journal.act(Act.CHANGED, kind, name, perform)).outcome()

    async def _change(
        self, position: str, operation: wire.Operation, key: str, operand: Any, expected: bytes | None = None
    ) -> Record | None:
        activation = self._activation
        value = values.encode(operand, f"state[{key!r}]")
        record = activation.record(
            Act.CHANGED, position, name=key, kind=kind_of(self._scope, operation), value=value
        )
        response = await activation.request(activation.addressed(wire.Change, record, expected=expected))
        return response.record if isinstance(response, wire.Changed) else None

    async def _read(self, key: str | None) -> dict[str, bytes]:
        response = await self._activation.request(wire.ReadState(self._stored, key))
        assert isinstance(response, wire.Values)
        return response.values
