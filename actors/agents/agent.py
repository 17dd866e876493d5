"""An agent: a model, instructions and tools."""

import copy
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self, Unpack

from elenco.actors.agents.dialogue import Dialogue
from elenco.actors.agents.routing import Router
from elenco.actors.agents.tools import Tool, delegation
from elenco.actors.errors import DefinitionError, LimitReached, require_count
from elenco.actors.kernel import threads
from elenco.actors.kernel.actor import Actor, ActorOptions, require_actors, require_unique
from elenco.actors.kernel.context import Context
from elenco.actors.models.chat import Model, as_text
from elenco.actors.models.openai import as_model

Instructions = str | Callable[[dict[str, Any]], str | Awaitable[str]]


class AgentOptions(ActorOptions, total=False):
    instructions: Instructions
    tools: Iterable[Tool | Actor | Callable[..., Any]]
    router: Router | None
    max_turns: int


class Agent(Actor):
    """Answers a message with its model, calling tools on the way.

    Args:
        instructions: Text, or a function from the session's current state to text.
        tools: Functions, and actors, which become tools of their name with one argument, `task`.
        router: A function of each reply and the context, which may choose other actions than the model's.
        max_turns: The most model calls for one message.
        members: Actors that its tools or its router ask, so that they get hosts of their own.
    """

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: Instructions = "",
        tools: Iterable[Tool | Actor | Callable[..., Any]] = (),
        router: Router | None = None,
        max_turns: int = 20,
        members: Iterable[Actor] = (),
        **options: Unpack[ActorOptions],
    ) -> None:
        super().__init__(name, members=members, **options)
        if not (isinstance(instructions, str) or callable(instructions)):
            raise DefinitionError("instructions must be text, or a function of the state.", place=name)
        if not isinstance(tools, Iterable):
            raise DefinitionError("tools must be a list. Put the tool in brackets.", place=name)
        if router is not None and not callable(router):
            raise DefinitionError("router must be a function of (reply, ctx).", place=name)
        require_count(name, "max_turns", max_turns)
        self.model = as_model(name, model)
        self.instructions = instructions
        self.router = router
        self.max_turns = max_turns
        #: The members that it leads. Actors among its tools are members too, but only as tools.
        self.roster = self.members
        self.tools: dict[str, Tool] = {}
        #: What a router may choose: the tools, and the members that the model is not shown.
        self.routable = {member.name: delegation(member) for member in self.members} if router else {}
        self.equip(*tools)

    def equip(self, *tools: Tool | Actor | Callable[..., Any]) -> None:
        """Add tools to an agent that is being constructed, or to a `copy`."""
        try:
            added = [_as_tool(each) for each in tools]
        except DefinitionError as error:
            raise DefinitionError(error.message, place=self.name) from None
        require_unique(self.name, "tools", [*self.tools, *(each.name for each in added)])
        actors = [each for each in tools if isinstance(each, Actor) and each not in self.members]
        self.members = require_actors(self.name, [*self.members, *actors])
        self.tools = self.tools | {each.name: each for each in added}
        self.routable = self.routable | self.tools

    def copy(self) -> Self:
        """A twin for a pattern to equip, since a parent never changes its members."""
        return copy.copy(self)

    async def receive(self, ctx: Context, message: Any) -> Any:
        dialogue = Dialogue(self, ctx, message)
        output = await self.work(dialogue)
        ctx.remember(dialogue.messages)
        return output

    async def work(self, dialogue: Dialogue) -> Any:
        return await dialogue.run()

    async def system_prompt(self, ctx: Context) -> str:
        own = self.instructions
        text = own if isinstance(own, str) else as_text(await threads.call(own, await ctx.state.peek()))
        return "\n\n".join(filter(None, (text, self.briefing())))

    def briefing(self) -> str:
        """What a pattern adds to the instructions."""
        return ""

    def out_of_turns(self) -> LimitReached:
        return LimitReached(
            f"no answer after {self.max_turns} model calls. Raise max_turns= if it needs more."
        )

    def check(self) -> None:
        self.model.check()

    def warm_up(self) -> None:
        self.model.warm_up()


def _as_tool(given: Tool | Actor | Callable[..., Any]) -> Tool:
    if isinstance(given, Actor):
        return delegation(given)
    return given if isinstance(given, Tool) else Tool(given)
