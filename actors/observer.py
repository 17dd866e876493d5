"""The points at which the kernel can be measured. `cluster.metrics` listens here."""

from typing import NamedTuple

from elenco.actors.protocol.failures import Failure
from elenco.actors.protocol.records import CallEnded, CallSuspended, Record, StepEnded
from elenco.actors.protocol.runs import RunRequest, Status


class Settled(NamedTuple):
    """A run that has ended or paused."""

    run_request: RunRequest
    status: Status
    seconds: float  # at work
    records: list[Record]
    failure: Failure | None


class Observer:
    def mailbox_changed(self, mailbox: str, depth: int, working: int) -> None:
        """The number of messages that wait on a host, or are at work there, changed."""

    def message_taken(self, mailbox: str, waited: float) -> None:
        """An actor started on a message."""

    def message_ended(
        self, mailbox: str, record: CallEnded | CallSuspended, seconds: float, in_runtime: float
    ) -> None:
        """An actor answered or paused. `in_runtime` is the time when no step or child was at work."""

    def step_ended(self, mailbox: str, record: StepEnded, seconds: float) -> None:
        """A step ran, as opposed to being replayed."""

    def spent(self, mailbox: str, usage: dict[str, int]) -> None:
        """A step reported usage."""

    def run_settled(self, run: Settled) -> None:
        """A run's end or pause was committed."""

    def stranded(self, messages: int) -> None:
        """That many messages wait for actors that have no host."""

    def host_restarted(self, name: str) -> None:
        """A new process took the place of a host."""

    def link_called(self) -> None:
        """The state actor took a frame from a peer, or gave it one."""

    def committed(self, records: int, seconds: float) -> None:
        """The store made a transaction durable."""
