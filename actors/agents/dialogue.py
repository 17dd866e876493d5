"""An agent's work on one message: ask the model, run its tool calls, and repeat until it answers."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from elenco.actors.agents.tools import Tool
from elenco.actors.errors import BadValue, ElencoError, LimitReached
from elenco.actors.kernel.context import Context
from elenco.actors.models.chat import Message, Prompt, ToolCall, as_text

if TYPE_CHECKING:
    from elenco.actors.agents.agent import Agent

MAX_PARALLEL_CALLS = 64
_CALL_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)


@dataclass(frozen=True)
class _Outcome:
    text: str  # for the model
    value: Any = None
    final: bool = False


class Dialogue:
    def __init__(self, agent: "Agent", ctx: Context, messages: list[Message]) -> None:
        self.agent = agent
        self.ctx = ctx
        self.messages = messages

    async def run(self) -> Any:
        for turn in range(1, self.agent.max_turns + 1):
            reply: Message = await self.ctx.step(
                "reply",
                self._think,
                kind="model",
                details=self.agent.model.name,
                effect=False,
                cost={"model_calls": 1},
            )
            self.messages.append(reply)
            if not reply.tool_calls:
                return reply.content
            if turn == self.agent.max_turns and not any(map(self._is_final, reply.tool_calls)):
                break  # no turn is left to read their results
            if final := await self._act(reply.tool_calls):
                self.messages.append(Message("assistant", final.text))
                return final.value
        raise LimitReached(
            f"no answer after {self.agent.max_turns} model calls. Raise max_turns= if it needs more."
        )

    async def _think(self) -> Message:
        instructions = await self.agent.system_prompt(self.ctx)
        opening = [Message("system", instructions)] if instructions else []
        prompt = Prompt([*opening, *self.messages], [tool.spec for tool in self.agent.tools.values()])
        stream = self.ctx.text_stream()
        try:
            reply = await self.agent.model.reply(self.ctx, prompt, stream)
        finally:
            if stream:
                stream.close()
        return self._with_unique_ids(reply) if reply.tool_calls else reply

    def _with_unique_ids(self, reply: Message) -> Message:
        """Servers leave call ids blank or reuse them, and then refuse the history that results."""
        taken = {call.id for message in self.messages for call in message.tool_calls}
        calls = []
        for number, call in enumerate(reply.tool_calls):
            if call.id in taken or not _CALL_ID.fullmatch(call.id):
                digest = hashlib.sha256(f"{self.ctx.idempotency_key}{number}".encode()).hexdigest()
                call = replace(call, id=f"call_{digest[:24]}")
            taken.add(call.id)
            calls.append(call)
        return replace(reply, tool_calls=calls)

    async def _act(self, calls: list[ToolCall]) -> _Outcome | None:
        """Give every call exactly one result, in order. Returns the outcome that ends the work, if any."""
        ordinary = [call for call in calls if not self._is_final(call)]
        ends = await self.ctx.gather(*map(self._call, ordinary), limit=MAX_PARALLEL_CALLS)
        outcomes = {call.id: end for call, end in zip(ordinary, ends, strict=True)}
        final = None
        for call in calls:
            if call.id not in outcomes:
                outcomes[call.id] = (
                    _Outcome("Not run: an earlier call took over.") if final else await self._call(call)
                )
                final = outcomes[call.id] if outcomes[call.id].final else final
            self.messages.append(Message("tool", outcomes[call.id].text, call_id=call.id))
        return final

    async def _call(self, call: ToolCall) -> _Outcome:
        tool = self.agent.tools.get(call.name)
        try:
            if tool is None:
                known = ", ".join(self.agent.tools) or "none"
                raise BadValue(f"there is no tool {call.name!r}. Your tools are: {known}.")
            arguments = tool.parse(call.arguments)
        except Exception as error:  # a validator of the user's can raise anything
            return await self._refuse(call, error)
        try:
            return await self._run(tool, arguments, json.loads(call.arguments))
        except ElencoError as error:
            if error.fatal or tool.raises:
                raise
            own = error.place in ("", self.ctx.path)
            return _Outcome(f"Error: {call.name if own else error.place} failed. {error.message}")

    async def _run(self, tool: Tool, arguments: dict[str, Any], shown: Any) -> _Outcome:
        if tool.approval:
            decision = await self.ctx.pause(tool.name, shown, kind="approval")
            if not decision.approve:
                return _Outcome(f"Not run: a person declined this call. {decision.note}".strip())
        value = await self.ctx.step(
            *(tool.name, tool.invoke, {Context: self.ctx}, arguments),
            kind="tool",
            details=shown,
            effect=tool.effect,
            timeout=tool.timeout,
            on_crash=tool.on_crash,
        )
        return _Outcome(as_text(value), value, tool.final)

    async def _refuse(self, call: ToolCall, error: Exception) -> _Outcome:
        reason = error.message if isinstance(error, ElencoError) else f"{call.name} did not run. {error!r}"
        await self.ctx.emit(
            "tool_refused", {"name": call.name, "arguments": call.arguments, "reason": reason}
        )
        return _Outcome(f"Error: {reason}")

    def _is_final(self, call: ToolCall) -> bool:
        return call.name in self.agent.tools and self.agent.tools[call.name].final
