"""A task list and its rules. It is plain data, because it lives in the session's state."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from elenco.actors import BadValue
from elenco.topology.common import listed

MAX_TASKS = 100

Status = Literal["pending", "blocked", "in_progress", "completed", "failed"]


class Task(TypedDict):
    id: str
    title: str
    description: str
    assignee: str
    depends_on: list[str]
    status: Status
    started: bool  # until then, its status follows from its dependencies
    notes: list[str]


Board = list[Task]


def find(board: Board, id: str) -> Task:
    for task in board:
        if task["id"] == id:
            return task
    raise BadValue(f"there is no task {id!r}. The tasks are {listed(task['id'] for task in board)}.")


def add(board: Board, title: str, description: str, assignee: str, depends_on: Sequence[str]) -> Board:
    """A task can depend only on those that exist, so there is never a cycle."""
    if len(board) >= MAX_TASKS:
        raise BadValue(f"the list is full, at {MAX_TASKS} tasks. Work with those that you have.")
    needs = [find(board, id)["id"] for id in dict.fromkeys(depends_on)]
    task = Task(
        id=f"t{len(board) + 1}",
        title=title,
        description=description,
        assignee=assignee,
        depends_on=needs,
        status="pending",
        started=False,
        notes=[],
    )
    return _settled([*board, task])


def start(board: Board, id: str) -> Board:
    if (task := find(board, id))["status"] != "pending":
        unmet = [needed for needed in task["depends_on"] if find(board, needed)["status"] != "completed"]
        reason = (
            f"It needs {listed(unmet)} to be completed." if unmet else "To run it again, set it to pending."
        )
        raise BadValue(f"{id} is {task['status']}. {reason}")
    return move(board, id, "in_progress")


def move(board: Board, id: str, status: Status) -> Board:
    task = find(board, id)
    task["status"], task["started"] = status, status != "pending"
    return _settled(board)


def note(board: Board, id: str, text: str) -> Board:
    find(board, id)["notes"].append(text)
    return board


def still_open(board: Board) -> list[str]:
    return [task["id"] for task in board if task["status"] not in ("completed", "failed")]


def describe(board: Board) -> str:
    return "\n".join(map(_line, board)) or "There are no tasks."


def _line(task: Task) -> str:
    after = f", after {listed(task['depends_on'])}" if task["depends_on"] else ""
    notes = "".join(f"\n  Note: {text}" for text in task["notes"])
    return f"{task['id']} [{task['status']}] {task['title']} ({task['assignee']}{after}){notes}"


def _settled(board: Board) -> Board:
    statuses: dict[str, Status] = {}
    for task in board:
        if not task["started"]:
            needed = {statuses[id] for id in task["depends_on"]}
            task["status"] = (
                "failed" if "failed" in needed else "blocked" if needed - {"completed"} else "pending"
            )
        statuses[task["id"]] = task["status"]
    return board
