"""The calls that failed in a run. A model can answer around one, and the answer alone would hide that."""

from collections.abc import Iterable

from elenco.cluster.cli.terminal.text import complain, one_line, remark, where_raised
from elenco.cluster.serving.schemas import FailureView, RunView

_MAX_LINES = 10
_MAX_MESSAGE_CHARACTERS = 500


def causes(run: RunView) -> list[FailureView]:
    """The failures where they arose, without the callers that only passed one up."""
    found = []
    below: dict[str, set[str]] = {}  # by position: the messages of the failures under that node
    for failure in run["errors"]:  # causes come first
        position, message = failure["position"], failure["error"]["message"]
        if not any(each in message for each in below.get(position, ())):
            found.append(failure)
        while position := position.rpartition(".")[0]:
            below.setdefault(position, set()).add(message)
    return found


def survived(run: RunView) -> list[FailureView]:
    """The causes that the run's own error does not already give."""
    return [failure for failure in causes(run) if failure["error"] != run["error"]]


def by_bug(failures: Iterable[FailureView]) -> dict[tuple[str, ...], list[FailureView]]:
    """One line of code raises with many messages, so the message counts only where no line is known."""
    groups: dict[tuple[str, ...], list[FailureView]] = {}
    for failure in failures:
        error = failure["error"]
        bug = failure["path"], failure["name"], error.get("location") or error["message"]
        groups.setdefault(bug, []).append(failure)
    return groups


def failure_text(failure: FailureView, times: int = 1) -> str:
    """One line that says which call failed, how often, and where it raised."""
    path, error = failure["path"], failure["error"]
    what = path if failure["kind"] == "actor" else f"{failure['kind']} {failure['name']} of {path}"
    often = f" {times:,} times, first with" if times > 1 else ":"
    return f"{what} failed{often} {one_line(error['message'], _MAX_MESSAGE_CHARACTERS)}{where_raised(error)}"


def show_survived(run: RunView) -> None:
    """Warn on stderr of the failed calls that the run's own error does not mention."""
    bugs = list(by_bug(survived(run)).values())
    for failures in bugs[:_MAX_LINES]:
        complain(failure_text(failures[0], len(failures)), label="warning")
    if len(bugs) > _MAX_LINES:
        remark(f"More calls failed. `elenco show` lists them all, for run {run['id']}.")
