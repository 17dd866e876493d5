"""Finding a runtime's Ray actors, and calling them with errors in our own words."""

from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from elenco.actors.errors import ClusterError, ElencoError
from elenco.actors.protocol.failures import Failure
from elenco.cluster.runtime.engines.ray.session import last_line

NAMESPACE = "elenco"


def find(runtime: str, name: str) -> Any:
    """Blocks, and raises ValueError if there is no such process."""
    return ray.get_actor(f"{runtime}/{name}", NAMESPACE)


async def outcome(call: Any, who: str) -> Any:
    try:
        return await call
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, ElencoError):
            raise Failure.of(error.cause).error() from None
        raise ClusterError(f"it is out of reach: {last_line(str(error))}", place=who) from None
