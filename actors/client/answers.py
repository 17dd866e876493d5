"""An answer is refused unless its pause will read all of it. Otherwise a correction would be lost unseen."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from elenco.actors.client.result import Pause
from elenco.actors.errors import RequestError
from elenco.actors.protocol.runs import Decision

_REMEDIES = {
    "value": "Give the reply as value=.",
    "arguments": "To change the call, give arguments=. Put anything else in note=.",
    "nothing": "Answer with approve=, and put anything else in note=.",
}


def json_arguments(arguments: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Arguments in the form in which a model would have written them."""
    if arguments is None:
        return None
    try:
        if isinstance(arguments, Mapping):
            return dict(to_jsonable_python(dict(arguments)))
    except ValueError:
        pass
    raise RequestError(f"arguments={arguments!r:.80} must be a dict of JSON values, by parameter name.")


def require_readable(run_id: str, pause: Pause, decision: Decision) -> None:
    """Raise `RequestError` if the pause would ignore part of the decision, or the arguments do not fit it."""
    where = f"the {pause.kind} {pause.name!r} of run {run_id!r}"
    for option, given in (("value", decision.value), ("arguments", decision.arguments)):
        if given is not None and pause.takes != option:
            raise RequestError(f"{where} takes no {option}, and is still open. {_REMEDIES[pause.takes]}")
    if decision.arguments is not None:
        if not decision.approve:
            raise RequestError(f"a call that is declined takes no arguments. {_REMEDIES['nothing']}")
        if wrong := _problems(pause, decision.arguments):
            raise RequestError(
                f"the arguments do not suit {where}, which is still open. Correct them. {wrong}"
            )


def _problems(pause: Pause, arguments: dict[str, Any]) -> str:
    """Only what the person changed is checked here. The tool's own validation has the last word."""
    # These are slow to import, and few answers need them.
    from jsonschema import Draft202012Validator
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if pause.schema is None:
        return ""
    known = pause.schema.get("properties", {})
    if (
        known
        and not pause.schema.get("additionalProperties")
        and (unknown := arguments.keys() - known.keys())
    ):
        return f"There is no {min(unknown)!r}. The parameters are {', '.join(known)}."
    whole = {**pause.details, **arguments} if isinstance(pause.details, dict) else arguments
    try:
        # An empty registry keeps a server's schema from making us fetch a URL.
        errors = list(Draft202012Validator(pause.schema, registry=Registry()).iter_errors(whole))
    except Unresolvable:
        return ""
    own = (each for each in errors if not each.path or each.path[0] in arguments)
    return "; ".join(f"{'.'.join(map(str, each.path)) or 'arguments'}: {each.message:.200}" for each in own)
