"""An agent: a model, instructions and tools."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Unpack

from elenco.actors.agents.dialogue import Dialogue
from elenco.actors.agents.tools import Tool
from elenco.actors.errors import DefinitionError, require_count
from elenco.actors.kernel import threads
from elenco.actors.kernel.actor import Actor, ActorOptions, require_unique
from elenco.actors.kernel.context import Context, Turn
from elenco.actors.models.chat import Message, Model, as_text
from elenco.actors.models.openai import as_model

Instructions = str | Callable[[dict[str, Any]], str | Awaitable[str]]


class AgentOptions(ActorOptions, total=False):
    instructions: Instructions
    tools: Iterable[Tool | Callable[..., Any]]
    max_turns: int


class Agent(Actor):
    """Answers a message with its model, calling tools on the way.

    Args:
        instructions: Text, or a function from the session's current state to text.
        max_turns: The most model calls for one message.
        members: Actors that its tools `ctx.ask`, so that they get hosts of their own.
    """

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: Instructions = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        max_turns: int = 20,
        members: Iterable[Actor] = (),
        **options: Unpack[ActorOptions],
    ) -> None:
        super().__init__(name, members=members, **options)
        if not (isinstance(instructions, str) or callable(instructions)):
            raise DefinitionError("instructions must be text, or a function of the state.", place=name)
        if callable(tools):
            raise DefinitionError("tools must be a list. Put the function in brackets.", place=name)
        require_count(name, "max_turns", max_turns)
        self.model = as_model(name, model)
        self.instructions = instructions
        self.max_turns = max_turns
        self.tools: dict[str, Tool] = {}
        self.equip(*tools)

    def equip(self, *tools: Tool | Callable[..., Any]) -> None:
        """Add tools while the agent is being constructed."""
        try:
            added = [each if isinstance(each, Tool) else Tool(each) for each in tools]
        except DefinitionError as error:
            raise DefinitionError(error.message, place=self.name) from None
        require_unique(self.name, "tools", [*self.tools, *(each.name for each in added)])
        self.tools = self.tools | {each.name: each for each in added}

    async def receive(self, ctx: Context, message: Any) -> Any:
        earlier = [each for turn in ctx.history for each in _messages_of(turn)]
        dialogue = Dialogue(self, ctx, [*earlier, Message("user", as_text(message))])
        output = await dialogue.run()
        ctx.remember(dialogue.messages[len(earlier) :])
        return output

    async def system_prompt(self, ctx: Context) -> str:
        if isinstance(self.instructions, str):
            return self.instructions
        return as_text(await threads.call(self.instructions, await ctx.state.peek()))

    def check(self) -> None:
        self.model.check()

    def warm_up(self) -> None:
        self.model.warm_up()


def _messages_of(turn: Turn) -> list[Message]:
    if isinstance(turn.notes, list) and turn.notes and all(isinstance(each, Message) for each in turn.notes):
        return turn.notes
    return [Message("user", as_text(turn.input)), Message("assistant", as_text(turn.output))]
