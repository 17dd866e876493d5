"""A team: a leader that delegates tasks to its members."""

from collections.abc import Iterable
from typing import Any, Literal, Unpack

from elenco.actors import (
    Actor,
    Agent,
    AgentOptions,
    Context,
    DefinitionError,
    ElencoError,
    Model,
    Tool,
    as_text,
    require_choice,
)

Mode = Literal["coordinate", "route", "broadcast"]

_BRIEFS = {
    "coordinate": "Delegate tasks to them as often as you need, then answer from their results.",
    "route": "Pass the request to the one member best suited to it. That member's answer goes to the user.",
    "broadcast": "Give the task to all of them at once, then answer from their results.",
}


class Team(Agent):
    """An agent with members. A member sees only the task that it is given, and its id is its name."""

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        members: Iterable[Actor],
        mode: Mode = "coordinate",
        **options: Unpack[AgentOptions],
    ) -> None:
        super().__init__(name, model=model, members=members, **options)
        require_choice(name, "mode", mode, tuple(_BRIEFS))
        if not self.members:
            raise DefinitionError("a team needs at least one member. Without any, use Agent.", place=name)
        self.mode = mode
        if mode == "broadcast":
            self.equip(Tool(self.delegate_task_to_members, effect=False))
        else:
            routes, ids = mode == "route", {"member_id": [member.name for member in self.members]}
            self.equip(
                Tool(self.delegate_task_to_member, effect=False, final=routes, raises=routes, choices=ids)
            )

    async def system_prompt(self, ctx: Context) -> str:
        roster = "\n".join(f"- {m.name}: {m.description}".removesuffix(": ") for m in self.members)
        brief = f"You lead a team. {_BRIEFS[self.mode]}\nMembers:\n{roster}"
        return f"{await super().system_prompt(ctx)}\n\n{brief}".lstrip()

    async def delegate_task_to_member(self, ctx: Context, member_id: str, task: str) -> Any:
        """Give a task to one member and get its answer. The member sees nothing but the task."""
        return await ctx.ask(member_id, task)

    async def delegate_task_to_members(self, ctx: Context, task: str) -> str:
        """Give one task to every member and get all their answers. They see nothing but the task."""
        return "\n\n".join(await ctx.gather(*(_report(ctx, member, task) for member in self.members)))


async def _report(ctx: Context, member: Actor, task: str) -> str:
    try:
        return f"{member.name}: {as_text(await ctx.ask(member, task))}"
    except ElencoError as error:
        if error.fatal:
            raise
        return f"{member.name} failed: {error.message}"
