"""An agent's work on one message: ask the model, run its tool calls, and repeat until it answers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from elenco.actors.agents import routing, transcript, window
from elenco.actors.agents.calls import Calls, Outcome, is_final
from elenco.actors.agents.thinking import Thinking
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.history import Turn
from elenco.actors.models.chat import Message, as_text, call_tool, message_from
from elenco.actors.tools.tool import Tool, ToolResult

if TYPE_CHECKING:
    from elenco.actors.agents.agent import Agent


class Dialogue:
    def __init__(self, agent: "Agent", ctx: Context, message: Any, tools: Mapping[str, Tool]) -> None:
        self.agent = agent
        self.ctx = ctx
        self.input = message
        self.tools = tools
        #: This turn's messages. Those of earlier turns come from `ctx.history`.
        self.messages = transcript.opening(ctx.history, message)
        self.turns_left = agent.max_turns
        #: A final tool has ended the work, so the output is not the model's text.
        self.concluded = False
        #: Where another actor began this turn: its question, as our hooks left it.
        self._asked = (
            [] if self.messages or not agent.hooks.has("before_run") else _reword(ctx.history, message)
        )
        self._earlier = [each for turn in ctx.history for each in transcript.messages_of(turn)]
        self._thinking = Thinking(agent, ctx)
        self._calls = Calls(self)

    async def run(self) -> Any:
        """Go on until the model answers. After `tell`, this can be called again."""
        while self.turns_left:
            choice = self.agent.tool_choice if self.turns_left == self.agent.max_turns else "auto"
            self.turns_left -= 1
            reply = await self._thinking.reply(self._history(), list(self.tools.values()), choice)
            reply, tools = await self._routed(reply)
            self.messages.append(reply)
            if not reply.tool_calls:
                return reply.content
            if not self.turns_left and not any(is_final(call, tools) for call in reply.tool_calls):
                break  # no turn is left to read their results
            outcomes = await self._calls.run(reply.tool_calls, tools)
            self._add(reply, outcomes)
            if final := next((outcome for outcome in outcomes if outcome.final), None):
                return self._conclude(final.value)
        raise self.agent.out_of_turns()

    def tell(self, text: str) -> None:
        self.messages.append(Message("user", text, author=self.ctx.path))

    async def restate(self, request: str) -> str:
        """One more reply, without tools and outside `max_turns`."""
        self.tell(request)
        reply = await self._thinking.reply(self._history(), [], restating=True)
        self.messages.append(replace(reply, content=reply.content or "(no answer)", tool_calls=[]))
        return reply.content

    def amend(self, output: Any) -> None:
        """Make the history show the answer that was really given."""
        old, new = self.messages[-1].content, as_text(output)
        self.messages[-1] = replace(self.messages[-1], content=new, extra={})
        for index in reversed(range(len(self.messages) - 1)):  # a final tool's result says the same
            if self.messages[index].role != "tool":
                break
            if self.messages[index].content == old:
                self.messages[index] = replace(self.messages[index], content=new)

    async def perform(self, tool: Tool, **arguments: Any) -> str:
        """Run a call that a pattern read from the model's text, under the same hooks and limit as any."""
        [outcome] = await self._calls.run([call_tool(tool.name, **arguments)], {tool.name: tool})
        return as_text(outcome.shown)

    def remember(self) -> None:
        self.ctx.remember(window.storable(self._asked + self.messages))

    def _history(self) -> list[Message]:
        return self._earlier + self.messages

    async def _routed(self, reply: Message) -> tuple[Message, Mapping[str, Tool]]:
        """The reply as the router leaves it, and the tools that it may call."""
        if (router := self.agent.router) is None:
            return reply, self.tools
        known = {**self.agent.routable, **self.tools}
        arguments = router, reply, self.ctx, reply.content or as_text(self.input), known
        calls = await self.ctx.step("route", routing.route, *arguments, kind="router", effect=False)
        if calls is None:
            return reply, self.tools
        return replace(reply, tool_calls=transcript.with_usable_ids(calls, set())), known

    def _add(self, reply: Message, outcomes: list[Outcome]) -> None:
        # Nothing may stand between a call and its result, and servers want the result last.
        # So other actors' work goes just before the reply that asked for it.
        work = [message for outcome in outcomes for message in outcome.work]
        if work and reply.summary:
            reply = replace(reply, summary=replace(reply.summary, keeps=reply.summary.keeps + len(work)))
        self.messages[-1:] = [*work, reply]
        for call, outcome in zip(reply.tool_calls, outcomes, strict=True):
            self.messages.append(message_from("tool", outcome.shown, call_id=call.id, author=self.ctx.path))

    def _conclude(self, value: Any) -> Any:
        self.concluded = True
        if isinstance(value, ToolResult):
            return value.value
        self.messages.append(Message("assistant", as_text(value), author=self.ctx.path))
        return value


def _reword(history: list[Turn], message: Any) -> list[Message]:
    """Put the message in place of the last question, so that members who are shown the history see it too."""
    asked = message_from("user", message)
    for number, turn in reversed(list(enumerate(history))):
        notes = list(transcript.messages_of(turn))
        if (index := window.last_question(notes)) >= 0:
            notes[index] = asked
            history[number] = replace(turn, input=message, notes=notes)
            break
    return [asked]
