"""Putting a question to a person."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from elenco.actors.protocol import values
from elenco.actors.protocol.records import Act, Record, Takes

if TYPE_CHECKING:
    from elenco.actors.host.activation import Activation


def ask_a_person(
    activation: "Activation",
    position: str,
    kind: str,
    name: str,
    details: Any,
    takes: Takes = "nothing",
    schema: Mapping[str, Any] | None = None,
    timeout: float | None = None,
) -> Record:
    """Return the answer to the pause at this position. Until there is one, suspend the call."""
    if answer := activation.journal.find(Act.ANSWERED, position):
        return answer
    if not activation.journal.find(Act.PAUSED, position):
        record = activation.record(
            Act.PAUSED,
            position,
            name=name,
            kind=kind,
            value=values.encode(details, f"the details of the pause {name!r}"),
            timeout=timeout,
            takes=takes,
            schema=values.encode(schema, f"the schema of the pause {name!r}"),
        )
        activation.write(record)
    raise activation.cursor().suspend([position])
