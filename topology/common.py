"""Small pieces that several patterns share."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any

from elenco.actors import Actor, DefinitionError, ElencoError, as_text, failure_report


def require_members(place: str, members: Sequence[object]) -> None:
    if not members:
        raise DefinitionError("it needs at least one member. Without any, use Agent.", place=place)


def roster(members: Iterable[Actor]) -> str:
    return "\n".join(f"- {member.name}: {member.description}".removesuffix(": ") for member in members)


def listed(names: Iterable[str]) -> str:
    *most, last = list(names) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last


def with_results(task: str, heading: str, results: Mapping[str, Any] | Sequence[tuple[str, Any]]) -> str:
    """A task, followed by the earlier results that it builds on."""
    pairs = results.items() if isinstance(results, Mapping) else results
    return (
        "\n\n".join([task, heading, *(f"{name}: {as_text(value)}" for name, value in pairs)])
        if results
        else task
    )


async def or_error(work: Awaitable[Any]) -> Any:
    """The work's result, or its error as a value. An error that must end the run is still raised."""
    try:
        return await work
    except ElencoError as error:
        if error.fatal:
            raise
        return error


def labelled(name: str, outcome: Any) -> str:
    """One member's answer or failure, for its leader."""
    return (
        f"{name} failed: {failure_report(outcome)}"
        if isinstance(outcome, ElencoError)
        else f"{name}: {as_text(outcome)}"
    )
