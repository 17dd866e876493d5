"""A topology's actors as a table, with the slowest named."""

from collections.abc import Iterable, Sequence

from rich.text import Text

from elenco.cluster.cli.terminal.figures import duration
from elenco.cluster.cli.terminal.table import show_table
from elenco.cluster.cli.terminal.text import one_line
from elenco.cluster.serving.gateway.topology import ActorView

_NUMBERS = "WAITING", "WORKING", "MESSAGES", "ERRORS", "MEAN TIME", "MEAN WAIT"
_MAX_PLACES_LISTED = 3  # more are only counted
_NODE_ID_CHARACTERS = 8


def show_actors(actors: Sequence[ActorView]) -> None:
    """Print the table on stdout."""
    # A parent's time includes its members', so the root would always be the slowest.
    parents = {actor["path"].rpartition("/")[0] for actor in actors}
    leaves = [actor for actor in actors if actor["messages"] and actor["path"] not in parents]
    slowest = max(leaves, key=_mean_time) if len(leaves) > 1 else None
    show_table(
        ("ACTOR", "NODE", "PID", *_NUMBERS, ""), (_row(each, each is slowest) for each in actors), _NUMBERS
    )


def _row(actor: ActorView, slowest: bool) -> list[str | Text]:
    row: list[str | Text] = [
        one_line(actor["path"]),
        _few(place["node_id"][:_NODE_ID_CHARACTERS] for place in actor["places"]),
        _few(str(place["pid"]) for place in actor["places"]),
    ]
    if actor["kind"] == "state":  # it has no mailbox
        return [*row, *"-" * len(_NUMBERS), ""]
    begun = actor["messages"] + actor["working"]
    return [
        *row,
        Text(f"{actor['waiting']:,}", "yellow" if actor["waiting"] else ""),
        f"{actor['working']:,}",
        f"{actor['messages']:,}",
        Text(f"{actor['errors']:,}", "red" if actor["errors"] else ""),
        Text(duration(_mean_time(actor)), "yellow" if slowest else "") if actor["messages"] else "-",
        duration(actor["wait_seconds"] / begun) if begun else "-",
        Text("slowest" if slowest else "", "yellow"),
    ]


def _mean_time(actor: ActorView) -> float:
    return actor["seconds"] / actor["messages"]


def _few(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = [f"+{len(distinct) - _MAX_PLACES_LISTED}"] if len(distinct) > _MAX_PLACES_LISTED else []
    return ",".join(distinct[:_MAX_PLACES_LISTED] + more) or "-"
