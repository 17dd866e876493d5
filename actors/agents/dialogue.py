"""An agent's work on one message: ask the model, run its tool calls, and repeat until it answers."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from elenco.actors.agents import routing, transcript
from elenco.actors.agents.tools import Occasion, Tool, ToolResult
from elenco.actors.errors import BadValue, ElencoError
from elenco.actors.kernel.context import Context
from elenco.actors.models.chat import Message, Prompt, ToolCall, as_text

if TYPE_CHECKING:
    from elenco.actors.agents.agent import Agent

MAX_PARALLEL_CALLS = 64


@dataclass(frozen=True)
class _Outcome:
    text: str  # for the model
    value: Any = None
    final: bool = False
    work: list[Message] = field(default_factory=list)


class Dialogue:
    def __init__(self, agent: "Agent", ctx: Context, message: Any) -> None:
        self.agent = agent
        self.ctx = ctx
        self.input = message
        #: This turn's messages. Those of earlier turns come from `ctx.history`.
        self.messages = transcript.opening(ctx.history, message)
        self.turns_left = agent.max_turns
        #: A final tool has ended the work, so the output is not the model's text.
        self.concluded = False
        self._earlier = [each for turn in ctx.history for each in transcript.messages_of(turn)]
        self._tools = agent.tools  # those that the current reply may call

    async def run(self) -> Any:
        """Go on until the model answers. After `tell`, this can be called again."""
        while self.turns_left:
            self.turns_left -= 1
            reply = await self._routed(await self._reply())
            self.messages.append(reply)
            if not reply.tool_calls:
                return reply.content
            if not self.turns_left and not any(map(self._is_final, reply.tool_calls)):
                break  # no turn is left to read their results
            if final := await self._act(reply.tool_calls):
                return self._conclude(final.value)
        raise self.agent.out_of_turns()

    def tell(self, text: str) -> None:
        self.messages.append(Message("user", text))

    async def _reply(self) -> Message:
        name, cost = self.agent.model.name, {"model_calls": 1}
        reply: Message = await self.ctx.step(
            "reply", self._think, kind="model", details=name, effect=False, cost=cost
        )
        return reply

    async def _think(self) -> Message:
        instructions = await self.agent.system_prompt(self.ctx)
        system = [Message("system", instructions)] if instructions else []
        messages, ids = transcript.joined(system, self._earlier, self.messages)
        prompt = Prompt(messages, [tool.spec for tool in self.agent.tools.values()], self.ctx.path)
        stream = self.ctx.text_stream()
        try:
            reply = await self.agent.model.reply(self.ctx, prompt, stream)
        finally:
            if stream:
                stream.close()
        return replace(
            reply, author=self.ctx.path, tool_calls=transcript.with_usable_ids(reply.tool_calls, ids)
        )

    async def _routed(self, reply: Message) -> Message:
        agent, self._tools = self.agent, self.agent.tools
        if agent.router is None:
            return reply
        arguments = agent.router, reply, self.ctx, reply.content or as_text(self.input), agent.routable
        calls = await self.ctx.step("route", routing.route, *arguments, kind="router", effect=False)
        if calls is None:
            return reply
        self._tools = agent.routable
        return replace(reply, tool_calls=transcript.with_usable_ids(calls, set()))

    async def _act(self, calls: list[ToolCall]) -> _Outcome | None:
        """Give every call exactly one result, in order. Returns the outcome that ends the work, if any."""
        ordinary = [call for call in calls if not self._is_final(call)]
        ends = await self.ctx.gather(*map(self._call, ordinary), limit=MAX_PARALLEL_CALLS)
        outcomes = {call.id: end for call, end in zip(ordinary, ends, strict=True)}
        final = None
        for call in filter(self._is_final, calls):
            outcomes[call.id] = (
                _Outcome("Not run: an earlier call took over.") if final else await self._call(call)
            )
            final = outcomes[call.id] if outcomes[call.id].final else final
        # Nothing may stand between a call and its result, and servers want the result last.
        # So other actors' work goes just before the reply that asked for it.
        self.messages[-1:-1] = [message for call in calls for message in outcomes[call.id].work]
        self.messages += [
            Message("tool", outcomes[c.id].text, call_id=c.id, author=self.ctx.path) for c in calls
        ]
        return final

    def _conclude(self, value: Any) -> Any:
        self.concluded = True
        if isinstance(value, ToolResult):
            return value.value
        self.messages.append(Message("assistant", as_text(value), author=self.ctx.path))
        return value

    async def _call(self, call: ToolCall) -> _Outcome:
        tool = self._tools.get(call.name)
        try:
            if tool is None:
                known = ", ".join(self.agent.tools) or "none"
                raise BadValue(f"there is no tool {call.name!r}. Your tools are: {known}.")
            arguments = tool.parse(call.arguments)
        except Exception as error:  # a validator of the user's can raise anything
            return await self._refuse(call, error)
        try:
            return await self._run(tool, call, arguments)
        except ElencoError as error:
            if error.fatal or tool.raises:
                raise
            own = error.place in ("", self.ctx.path)
            return _Outcome(f"Error: {call.name if own else error.place} failed. {error.message}")

    async def _run(self, tool: Tool, call: ToolCall, arguments: dict[str, Any]) -> _Outcome:
        shown = json.loads(call.arguments)
        if tool.approval:
            decision = await self.ctx.pause(tool.name, shown, kind="approval")
            if not decision.approve:
                return _Outcome(f"Not run: a person declined this call. {decision.note}".strip())
        provided = {Context: self.ctx, Occasion: Occasion(self.input, self.messages, call)}
        value = await self.ctx.step(
            tool.name,
            partial(tool.invoke, provided, arguments),
            kind="tool",
            details=shown,
            effect=tool.effect,
            timeout=tool.timeout,
            on_crash=tool.on_crash,
        )
        if isinstance(value, ToolResult):
            return _Outcome(value.text, value, tool.final, value.work)
        return _Outcome(as_text(value), value, tool.final)

    async def _refuse(self, call: ToolCall, error: Exception) -> _Outcome:
        reason = error.message if isinstance(error, ElencoError) else f"{call.name} did not run. {error!r}"
        await self.ctx.emit(
            "tool_refused", {"name": call.name, "arguments": call.arguments, "reason": reason}
        )
        return _Outcome(f"Error: {reason}")

    def _is_final(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].final
