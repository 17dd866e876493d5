"""Text that listeners see while it is being produced."""

import asyncio
from typing import TYPE_CHECKING

from elenco.actors.protocol import values
from elenco.actors.protocol.records import Act

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation

#: Text is journaled like everything else, so pieces that come closer together than this are joined.
INTERVAL = 0.05


class TextStream:
    """Write to it inside a step, and close it before the step ends."""

    def __init__(self, activation: "Activation") -> None:
        self._activation = activation
        self._position = activation.cursor().for_new_stream()
        self._pieces: list[str] = []
        self._records = 0
        self._timer: asyncio.TimerHandle | None = None

    def write(self, text: str) -> None:
        self._pieces.append(text)
        if self._timer is None:
            self._flush()

    def discard(self) -> None:
        """Tell listeners to forget what this stream has said."""
        self._pieces.clear()
        if self._records:
            self._record("", name="reset")

    def close(self) -> None:
        self._flush()
        if self._timer:
            self._timer.cancel()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if text := "".join(self._pieces):
            self._pieces.clear()
            self._record(text)
            self._timer = asyncio.get_running_loop().call_later(INTERVAL, self._flush)

    def _record(self, text: str, name: str = "") -> None:
        if not self._activation.over:
            self._records += 1
            position = f"{self._position}.{self._records}"
            record = self._activation.record(Act.STREAMED, position, name=name, value=values.encode(text))
            self._activation.write(record)
