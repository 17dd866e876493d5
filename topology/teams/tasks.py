"""The leader's tools in `tasks` mode."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from elenco.actors import AgentLoop, BadValue, Context, ElencoError, LimitReached, Tool, ToolCallContext
from elenco.topology.common import labelled, listed, or_error
from elenco.topology.teams import board
from elenco.topology.teams.board import Board

Delegate = Callable[[Context, ToolCallContext, str, str, dict[str, Any]], Awaitable[Any]]


class TaskTools:
    def __init__(self, team: str, members: Sequence[str], delegate: Delegate) -> None:
        self._team = team
        self._members = members
        self._delegate = delegate

    def tools(self) -> list[Tool]:
        plain = (
            self.execute_task,
            self.execute_tasks_parallel,
            self.update_task_status,
            self.add_task_note,
            self.list_tasks,
        )
        return [
            Tool(self.create_task, effect=False, choices={"assignee": self._members}),
            *(Tool(each, effect=False) for each in plain),
            Tool(self.mark_all_complete, effect=False, final=True),
        ]

    async def work(self, agent_loop: AgentLoop, max_iterations: int) -> Any:
        """Each message starts a new list. A leader that stops while tasks are open is sent back to them."""
        await agent_loop.ctx.state.set(self._key(agent_loop.ctx), [])
        for _ in range(max_iterations):
            answer = await agent_loop.run()
            if agent_loop.concluded or not board.still_open(tasks := await self._read(agent_loop.ctx)):
                return answer
            agent_loop.tell(
                f"Tasks are still open. Finish them, then call mark_all_complete.\n{board.describe(tasks)}"
            )
        stuck = listed(f"{id} ({board.find(tasks, id)['assignee']})" for id in board.still_open(tasks)[:5])
        raise LimitReached(
            f"tasks are open after {max_iterations} iterations: {stuck}. "
            "Raise max_iterations= if it needs more."
        )

    async def create_task(
        self, ctx: Context, title: str, description: str, assignee: str, depends_on: list[str] | None = None
    ) -> str:
        """Add a task for a member. Tasks get the ids t1, t2 and so on.

        Args:
            depends_on: The ids of earlier tasks whose results this one needs.
        """
        tasks = await self._change(ctx, None, board.add, title, description, assignee, depends_on or [])
        await ctx.state.delete(self._key(ctx, tasks[-1]["id"]))  # an earlier message's result
        return f"Created {board.describe(tasks[-1:])}"

    async def execute_task(self, ctx: Context, call_context: ToolCallContext, task_id: str) -> Any:
        """Have a pending task's assignee do it, and get the result."""
        task = board.find(await self._change(ctx, task_id, board.start), task_id)
        needs = {id: await ctx.state.get(self._key(ctx, id)) for id in task["depends_on"]}
        text = f"{task['title']}\n{task['description']}" + "".join(
            f"\nNote: {each}" for each in task["notes"]
        )
        result = await or_error(self._delegate(ctx, call_context, task["assignee"], text, needs))
        if isinstance(result, ElencoError):
            await self._change(ctx, task_id, board.move, "failed")
            raise result
        await ctx.state.set(self._key(ctx, task_id), result)
        await self._change(ctx, task_id, board.move, "completed")
        return result

    async def execute_tasks_parallel(
        self, ctx: Context, call_context: ToolCallContext, task_ids: list[str]
    ) -> str:
        """Execute several pending tasks at once, and get all their results."""
        ids = list(dict.fromkeys(task_ids))
        if not 0 < len(ids) <= board.MAX_TASKS:
            raise BadValue(f"give 1 to {board.MAX_TASKS} task ids.")
        # Each is a step, so that a refusal is recorded and a replay cannot decide otherwise.
        work = (
            ctx.step(
                "execute_task",
                self.execute_task,
                ctx,
                call_context,
                id,
                kind="task",
                details=id,
                effect=False,
            )
            for id in ids
        )
        return "\n\n".join(map(labelled, ids, await ctx.gather(*map(or_error, work))))

    async def update_task_status(
        self,
        ctx: Context,
        task_id: str,
        status: Literal["pending", "in_progress", "completed", "failed"],
        result: str = "",
    ) -> str:
        """Set a task's status yourself: pending to run it again, or completed with a result of your own."""
        tasks = await self._change(ctx, task_id, board.move, status)
        if status == "completed":
            await ctx.state.update(self._key(ctx, task_id), lambda earlier: result or earlier, "")
        return board.describe(tasks)

    async def add_task_note(self, ctx: Context, task_id: str, note: str) -> str:
        """Add a note to a task, which its assignee will see."""
        await self._change(ctx, task_id, board.note, note)
        return f"Noted on {task_id}."

    async def list_tasks(self, ctx: Context) -> str:
        """Show every task and its status."""
        return board.describe(await self._read(ctx))

    async def mark_all_complete(self, ctx: Context, summary: str) -> str:
        """Finish, with the summary as your answer to the user."""
        if unfinished := board.still_open(await self._read(ctx)):
            raise BadValue(f"still open: {listed(unfinished)}. Execute them, or set their status.")
        return summary

    async def _read(self, ctx: Context) -> Board:
        tasks: Board = await ctx.state.get(self._key(ctx))
        return tasks

    async def _change(
        self, ctx: Context, id: str | None, change: Callable[..., Board], *arguments: Any
    ) -> Board:
        """Change task `id`, or with None add one."""
        given = arguments if id is None else (id, *arguments)
        tasks: Board = await ctx.state.update(self._key(ctx), lambda tasks: change(tasks, *given))
        await ctx.emit("task", tasks[-1] if id is None else board.find(tasks, id))
        return tasks

    def _key(self, ctx: Context, task: str = "") -> str:
        """Results have keys of their own, so that each change to the list stays small."""
        # Below the root, one team can be at work on several messages of a run.
        call = "" if "." not in ctx.call else hashlib.sha256(ctx.call.encode()).hexdigest()[:8]
        return ":".join(filter(None, ("tasks", self._team, call, task)))
