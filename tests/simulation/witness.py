"""What happened in one simulation, noted outside the product and in the order that it happened."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from elenco.actors.kernel.strand import current_strand
from elenco.actors.protocol.records import Act


class Start(NamedTuple):
    """A model call, a tool or a step began to run."""

    run: str
    name: str
    position: str
    key: str
    recorded: bool  # its result was already committed
    superseded: bool  # its call had been handed to a later attempt
    answers: tuple  # the (kind, approve) given so far to pauses of this name


class Witness:
    def __init__(self):
        self.trace = []
        self.commits = []  # of (run, record)
        self.journals = defaultdict(list)
        self.effects = []
        self.model_calls = []
        self.prompts = []
        self.counts = []  # of (session, run, name, what incr returned)
        self.events = defaultdict(list)
        self.sessions = {}  # by accepted run
        self.cancelled = set()
        self.results = {}
        self.totals = {}
        self.errors = []
        self._answers = defaultdict(list)
        self._ended = set()
        self._attempts = {}

    def note(self, *what):
        self.trace.append((asyncio.get_running_loop().time(), *what))

    def committed(self, run, record):
        self.note("committed", run, record)
        self.commits.append((run, record))
        self.journals[run].append(record)
        if record.act == Act.ENDED:
            self._ended.add((run, record.position))
        elif record.act == Act.RESUMED:
            self._attempts[run, record.call] = record.attempt

    def answered(self, run, pause, approve):
        self.note("answered", run, pause.id, pause.kind, approve)
        self._answers[run, pause.name].append((pause.kind, approve))

    def acted(self, ctx, name):
        self.effects.append(self._start(ctx, name))

    def prompted(self, ctx, prompt):
        self.model_calls.append(self._start(ctx, "model"))
        self.prompts.append((ctx.run_id, prompt.path, list(prompt.messages)))

    def counted(self, ctx, name, total):
        self.counts.append((ctx.session_id, ctx.run_id, name, total))

    def _start(self, ctx, name):
        run, position = ctx.run_id, current_strand.get().position
        start = Start(
            run,
            name,
            position,
            ctx.idempotency_key,
            recorded=(run, position) in self._ended,
            superseded=ctx._activation.delivery.attempt < self._attempts.get((run, ctx.call), 1),
            answers=tuple(self._answers[run, name]),
        )
        self.note(start)
        return start
