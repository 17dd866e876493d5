"""Running the tool calls of a reply, so that each gets exactly one result."""

import json
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from elenco.actors.errors import BadValue, Declined, ElencoError
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.stand_ins import stand_in
from elenco.actors.models.chat import Message, ToolCall, as_text
from elenco.actors.tools.tool import Occasion, Tool, ToolResult

if TYPE_CHECKING:
    from elenco.actors.agents.dialogue import Dialogue

MAX_PARALLEL_CALLS = 64


@dataclass(frozen=True)
class Outcome:
    shown: Any  # to the model
    value: Any = None
    final: bool = False
    acted: bool = False
    work: list[Message] = field(default_factory=list)


class Calls:
    def __init__(self, dialogue: "Dialogue") -> None:
        self._dialogue = weakref.proxy(dialogue)  # a cycle would keep each conversation for the collector
        self._ctx = dialogue.ctx
        self._hooks = dialogue.agent.hooks
        self._limit = dialogue.agent.tool_call_limit
        self._made = self._finals = 0

    async def run(self, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> list[Outcome]:
        """Ordinary calls run together. Then final ones run in turn, until one has acted."""
        ordinary = [call for call in calls if not is_final(call, tools)]
        numbered = enumerate(ordinary, self._made + 1)
        self._made += len(ordinary)
        branches = (self._call(call, tools, number) for number, call in numbered)
        ends = await self._ctx.gather(*branches, limit=MAX_PARALLEL_CALLS)
        outcomes = {call.id: end for call, end in zip(ordinary, ends, strict=True)}
        over = False
        for call in (call for call in calls if is_final(call, tools)):
            if over:
                outcomes[call.id] = Outcome("Not run: an earlier call took over.")
            else:  # these are counted apart, from 0, so that an agent at its limit can still finish
                outcomes[call.id] = await self._call(call, tools, self._finals)
                over, self._finals = outcomes[call.id].acted, self._finals + 1
        return [outcomes[call.id] for call in calls]

    async def _call(self, call: ToolCall, tools: Mapping[str, Tool], number: int) -> Outcome:
        tool = tools.get(call.name)
        try:
            if self._limit is not None and number > self._limit:
                raise BadValue(f"you have used all {self._limit} tool calls. Answer with what you have.")
            if tool is None:
                known = ", ".join(self._dialogue.tools) or "none"
                raise BadValue(f"there is no tool {call.name!r}. Your tools are: {known}.")
            arguments = tool.parse(call.arguments)
        except Exception as error:  # a validator of the user's can raise anything
            return await self._refuse(call, error)
        try:
            return await self._guarded(tool, call, arguments)
        except ElencoError as error:
            return self._failed(tool, error)

    async def _guarded(self, tool: Tool, call: ToolCall, arguments: dict[str, Any]) -> Outcome:
        shown = json.loads(call.arguments)
        if self._hooks.has("before_tool"):  # before approval, so that a person sees what would really run
            try:
                shown = await self._vetted(tool, shown, to_jsonable_python(arguments, fallback=str))
            except Declined as refusal:
                return Outcome(f"Not run: {refusal.message}")
            arguments = tool.parse(as_text(shown))
        if tool.approval:
            decision = await self._ctx.pause(tool.name, shown, kind="approval")
            if not decision.approve:
                return Outcome(f"Not run: a person declined this call. {decision.note}".strip())
        provided = {
            Context: self._ctx,
            Occasion: Occasion(self._dialogue.input, self._dialogue.messages, call),
        }
        value = await self._ctx.step(
            tool.name,
            partial(stand_in(tool).invoke, provided, arguments),
            kind="tool",
            details=shown,
            effect=tool.effect,
            timeout=tool.timeout,
            on_crash=tool.on_crash,
        )
        result = value.text if isinstance(value, ToolResult) else value
        try:
            changed = await self._hooks.fire(self._ctx, "after_tool", tool.name, shown, result)
        except ElencoError as error:
            return replace(self._failed(tool, error), acted=True)
        if isinstance(value, ToolResult):  # the work would show what a hook has hidden
            return Outcome(changed, value, tool.final, True, value.work if changed is result else [])
        return Outcome(changed, changed, tool.final, True)

    async def _vetted(self, tool: Tool, written: dict[str, Any], parsed: dict[str, Any]) -> dict[str, Any]:
        """A hook sees the arguments as the tool would get them. Those that it keeps stay as written."""
        left = await self._hooks.fire(self._ctx, "before_tool", tool.name, parsed)
        if not isinstance(left, dict):
            raise BadValue(f"It did not run: before_tool gave {left!r:.80}, and not a dict or None.")
        kept = {name for name in left if name in parsed and as_text([left[name]]) == as_text([parsed[name]])}
        return {k: written[k] if k in kept else v for k, v in left.items() if k in written or k not in kept}

    def _failed(self, tool: Tool, error: ElencoError) -> Outcome:
        if error.fatal or tool.raises:
            raise error
        own = error.place in ("", self._ctx.path)
        return Outcome(f"Error: {tool.name if own else error.place} failed. {error.message}")

    async def _refuse(self, call: ToolCall, error: Exception) -> Outcome:
        reason = error.message if isinstance(error, ElencoError) else f"{call.name} did not run. {error!r}"
        await self._ctx.emit(
            "tool_refused", {"name": call.name, "arguments": call.arguments, "reason": reason}
        )
        return Outcome(f"Error: {reason}")


def is_final(call: ToolCall, tools: Mapping[str, Tool]) -> bool:
    return call.name in tools and tools[call.name].final
