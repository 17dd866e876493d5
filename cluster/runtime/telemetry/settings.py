"""What a runtime's processes log and trace."""

import logging
import os
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Self

from elenco.actors.errors import DefinitionError
from elenco.cluster.runtime.telemetry import logs


@dataclass(frozen=True)
class Telemetry:
    traces: bool = False
    content: bool = False
    log_level: int = logging.WARNING
    json_logs: bool = False
    #: The program's OTEL_ variables, for the process that exports. They can hold keys.
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    omit_tracebacks: bool = False

    @classmethod
    def of_this_process(cls, traces: bool, content: bool) -> Self:
        """Copy this process's log settings and OTEL_ variables, for the others to follow."""
        if content and not traces:
            raise DefinitionError("trace_content=True adds to traces. Set traces=True too.", place="Runtime")
        if traces and not _can_export():
            raise DefinitionError("traces need OpenTelemetry. Install Elenco with its extra, elenco[otel].")
        variables = {name: value for name, value in os.environ.items() if traces and name.startswith("OTEL_")}
        level = logging.getLogger("elenco").getEffectiveLevel()
        return cls(traces, content, level, logs.is_json(), variables, logs.omits_tracebacks())

    def start_logs(self) -> None:
        if self.omit_tracebacks:
            logs.omit_tracebacks()
        logs.start(self.log_level, json=self.json_logs)


def _can_export() -> bool:
    try:
        return find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ModuleNotFoundError:
        return False
