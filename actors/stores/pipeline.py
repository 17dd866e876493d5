"""libpq's pipeline mode on the event loop: any number of statements in one round trip.

psycopg's own pipeline spends several times the CPU on each statement, and a shard sends thousands at once.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from elenco.actors.stores.database import Rows, Statement

#: A frozen server enforces no timeout, and its kernel keeps TCP alive, so we give up after this long.
SILENCE_SECONDS = 30.0


class Pipeline:
    """Takes a connection over. After any error it must be closed, as its results may be out of step."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._pg = connection.pgconn
        self._loader = Transformer(connection)
        self._prepared: dict[str, bytes] = {}
        self._pg.enter_pipeline_mode()

    async def run(self, statements: Sequence[Statement]) -> list[Rows]:
        """The rows of each statement. Raises the error of the first that fails."""
        places, commands = [], 0  # of each statement's result
        for sql, parameters in statements:
            if (name := self._prepared.get(sql)) is None:
                name = self._prepared[sql] = b"elenco%d" % len(self._prepared)
                self._pg.send_prepare(name, sql.encode())
                commands += 1
            # The server infers each parameter's type, and reads all but bytes from text.
            formats = [isinstance(each, bytes) for each in parameters]
            data = [
                each if each is None or isinstance(each, bytes) else str(each).encode() for each in parameters
            ]
            self._pg.send_query_prepared(name, data, formats, Format.BINARY)
            places.append(commands)
            commands += 1
        self._pg.pipeline_sync()
        results = await self._results()
        return [self._rows(results[place]) for place in places]

    async def _results(self) -> list[PGresult]:
        results: list[PGresult] = []
        while True:
            await self._wait(to_write=bool(self._pg.flush()))
            self._pg.consume_input()
            while not self._pg.is_busy():
                if (result := self._pg.get_result()) is None:  # which separates two statements' results
                    continue
                if (status := result.status) == ExecStatus.PIPELINE_SYNC:
                    return results
                if status == ExecStatus.FATAL_ERROR:
                    raise error_from_result(result)
                results.append(result)

    async def _wait(self, *, to_write: bool) -> None:
        """Return when the socket is ready."""
        loop, socket, ready = asyncio.get_running_loop(), self._pg.socket, asyncio.Event()
        loop.add_reader(socket, ready.set)
        if to_write:
            loop.add_writer(socket, ready.set)
        try:
            # In two halves, so that a stall of this process is not taken for the server's silence.
            for _ in range(2):
                with suppress(TimeoutError):
                    async with asyncio.timeout(SILENCE_SECONDS / 2):
                        await ready.wait()
                        return
            raise psycopg.OperationalError(f"the server was silent for {SILENCE_SECONDS:g} s")
        finally:
            loop.remove_reader(socket)
            if to_write:
                loop.remove_writer(socket)

    def _rows(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows: Rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)  # or it would keep the last result, which may be large
        return rows
