"""Runs a job's rows, a bounded number at a time."""

import asyncio
from collections.abc import Iterator
from typing import Protocol

from elenco.actors.client.result import Result
from elenco.actors.errors import NotFound, Overloaded, RequestError, SessionBusy
from elenco.actors.protocol.runs import Limits
from elenco.cluster.runtime.runtime import Runtime
from elenco.cluster.serving.batch.index import Task
from elenco.cluster.serving.batch.job import Job
from elenco.cluster.serving.batch.lines import RunId
from elenco.cluster.serving.batch.reading.rows import BadRow, Row

_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.05, 2.0


class Watcher(Protocol):
    """Is told what becomes of each row."""

    def settled(self, row: Row, result: Result) -> None:
        """The row's run has ended or paused, and the output has its line."""

    def refused(self, row: BadRow) -> None:
        """The runtime would not start this row."""

    def held(self, row: Row, paused_run: str, count: int) -> None:
        """This row and others of its session, `count` in all, wait behind a paused run."""

    def continues(self, row: Row) -> None:
        """This row's session has turns from outside the job, which the app will see."""

    def store_is_new(self) -> None:
        """The store lacks the runs that earlier commands recorded in the output."""


class Runner:
    def __init__(self, job: Job, runtime: Runtime, watcher: Watcher, limits: Limits | None = None) -> None:
        self._job = job
        self._runtime = runtime
        self._watcher = watcher
        self._limits = limits
        self._stopping = False

    async def run(self, concurrency: int) -> None:
        """Run the pending rows, `concurrency` at a time. The rows of one session run in order."""
        if self._job.earlier_run:
            try:
                await self._runtime.attach(str(self._job.earlier_run))
            except NotFound:
                self._watcher.store_is_new()
        self._job.output.write_marker()
        lanes = self._job.index.lanes()
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, self._job.pending)):
                    workers.create_task(self._work(lanes))
        except ExceptionGroup as errors:  # a full disk or a lost store fails them all alike
            raise errors.exceptions[0] from None

    def stop(self) -> None:
        """Start no more rows. Those at work are still recorded as they end."""
        self._stopping = True

    async def _work(self, lanes: Iterator[Iterator[Task]]) -> None:
        for lane in lanes:
            for number, task in enumerate(lane):
                if self._stopping:
                    return
                if number == 0 and await self._has_foreign_turns(task.row.session_id):
                    self._watcher.continues(task.row)
                if paused_run := await self._run_row(task):
                    self._watcher.held(task.row, paused_run, 1 + sum(1 for _ in lane))

    async def _run_row(self, task: Task) -> str | None:
        """Run a row and record it, or else name the paused run that keeps it from starting."""
        row, run_id, wait = task.row, str(self._job.run_id(task)), _FIRST_BACKOFF_SECONDS
        await self._job.spending.watch(run_id, None if self._job.output.is_new else self._runtime)
        while not self._stopping:
            try:
                result = await self._runtime.run(
                    row.input,
                    session_id=row.session_id,
                    user_id=row.user_id,
                    run_id=run_id,
                    limits=self._limits,
                    on_busy="reject",  # in a queue, it could wait behind a pause for ever
                )
            except (Overloaded, SessionBusy):
                if row.session_id and (paused_run := await self._paused_run(row.session_id)):
                    return paused_run
                await asyncio.sleep(wait)
                wait = min(2 * wait, _MAX_BACKOFF_SECONDS)
            except RequestError as error:  # such as a session that is another user's
                self._job.index.add(bad := BadRow(row.line, error.message))
                self._watcher.refused(bad)
                break
            else:
                self._job.record(task, result)
                self._watcher.settled(row, result)
                break
        return None

    async def _has_foreign_turns(self, session: str | None) -> bool:
        latest = (await self._runtime.runs(session_id=session, limit=1)).items if session else []
        return any(
            (run := RunId.parse(each.id)) is None or run.job != self._job.output.job for each in latest
        )

    async def _paused_run(self, session: str) -> str | None:
        paused = await self._runtime.runs(session_id=session, status="paused", limit=1)
        return paused.items[0].id if paused.items else None
