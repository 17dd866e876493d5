"""The state actor's observer. Beside metrics, each run that ends or pauses gets a log line and a trace."""

import logging
from typing import TYPE_CHECKING

from elenco.actors.observer import Settled
from elenco.cluster.runtime.metrics.meter import Meter
from elenco.cluster.runtime.telemetry import logs
from elenco.cluster.runtime.telemetry.settings import Telemetry

if TYPE_CHECKING:
    from elenco.cluster.runtime.telemetry.exporter import Exporter

log = logging.getLogger("elenco.runs")


class Reporter(Meter):
    def __init__(self, host: str, telemetry: Telemetry) -> None:
        super().__init__(host)
        self.count_runs()
        self._exporter: Exporter | None = None
        if telemetry.traces:
            from elenco.cluster.runtime.telemetry import exporter  # it needs the extra

            self._exporter = exporter.Exporter(content=telemetry.content)

    def run_settled(self, run: Settled) -> None:
        super().run_settled(run)
        if self._exporter:
            self._exporter.submit(run)
        if log.isEnabledFor(logging.INFO):
            # Only the error's type, since its message can quote a user.
            failure, run_request = run.failure, run.run_request
            said = f"{run.status} after {run.seconds:.3f} s" + (f", with {failure.kind}" if failure else "")
            record = log.makeRecord(log.name, logging.INFO, __file__, 0, said, (), None)
            vars(record).update(
                logs.labels(
                    run_request.run, run_request.session, (failure and failure.place) or run_request.root
                )
            )
            log.handle(record)

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        if self._exporter:
            self._exporter.close()
