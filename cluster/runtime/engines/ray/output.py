"""What hosts print reaches the user as it was written. What Ray has to say goes to the log."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from elenco.cluster.runtime.engines.ray import internals

_END_MARKER = ":elenco_end:"
log = logging.getLogger("elenco.ray")


def mark_end(runtime: str) -> None:
    """On a host: mark the end of its output."""
    for stream in (sys.__stdout__, sys.__stderr__):
        print(f"{_END_MARKER}{runtime}", file=stream, flush=True)


class _Relay:
    """Ray's own printer adds prefixes, drops lines that repeat, and reports crashes that we recover from."""

    def __init__(self) -> None:
        self.active = False
        self._ends: Counter[str] = Counter()
        self._arrived = threading.Condition()

    @contextmanager
    def printing(self) -> Iterator[None]:
        with internals.worker_output_sent_to(self._print) as self.active:
            try:
                yield
            finally:
                self.active = False

    def drain(self, runtime: str, hosts: int) -> None:
        """Wait for the hosts' end markers. Ray polls their output, so the last lines arrive late."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._ends[runtime] >= 2 * hosts, timeout=2)
            del self._ends[runtime]

    def _print(self, data: Mapping[str, Any], ignore_prefix: bool) -> None:
        if not data["lines"]:
            # Once its head has gone, Ray polls in a tight loop and passes on each empty answer. Slow it down.
            time.sleep(0.1)
            return
        if not str(data["pid"]).isdigit():  # "raylet", "autoscaler" and the like
            text = "\n".join(data["lines"])
            # The autoscaler reports every few seconds, even where there is nothing to scale.
            level = logging.INFO if text.strip() and data["pid"] != "autoscaler" else logging.DEBUG
            log.log(level, "%s: %s", data["pid"], text)
            return
        for line in data["lines"]:
            text, end, runtime = line.partition(_END_MARKER)
            if text or not end:
                print(text, file=sys.stderr if data["is_err"] else sys.stdout, flush=True)
            if end:
                with self._arrived:
                    self._ends[runtime] += 1
                    self._arrived.notify_all()


relay = _Relay()
