"""One reply from an agent's model: the prompt is built, held to its budget, and sent."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from elenco.actors.agents import transcript
from elenco.actors.agents.window import SHORTEST_RESULT, Window, clipped
from elenco.actors.errors import ContextOverflow, DefinitionError
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.text import TextStream
from elenco.actors.models import policy
from elenco.actors.models.chat import Message, Prompt, Summary, tokens_in
from elenco.actors.tools.tool import Tool

if TYPE_CHECKING:
    from elenco.actors.agents.agent import Agent

ONE_CALL = {"model_calls": 1}
MAX_SUMMARIES = 20  # in a row, for a long history that has never had one

_SUMMARIZE = (
    "Summarize the conversation below in at most {words} words, for an assistant who must carry on without "
    "it. Keep names, figures, decisions and open requests. Write only the summary."
)


class Thinking:
    def __init__(self, agent: "Agent", ctx: Context) -> None:
        self._agent = agent
        self._ctx = ctx
        self._budget = agent.history_tokens  # an overflow lowers it, which a replay forgets

    async def reply(
        self,
        history: Sequence[Message],
        tools: Sequence[Tool],
        choice: str = "auto",
        *,
        restating: bool = False,
    ) -> Message:
        agent, ctx = self._agent, self._ctx
        # A leader's replies are plans and tasks too, so only its repairs are held to the schema.
        schema = agent.output.schema if agent.output and (restating or not agent.roster) else None
        frame = Prompt([], (), ctx.path, choice, schema)
        reply = await self._model_step("reply", self._think, history, tools, frame)
        changed: object = await agent.hooks.fire(ctx, "after_model", reply)
        if changed is reply:
            return reply
        if isinstance(changed, str):
            return replace(reply, content=changed, tool_calls=[])
        if not isinstance(changed, Message):
            raise DefinitionError(f"after_model gave {changed!r:.80}. Return a Message, text or None.")
        calls = transcript.with_usable_ids(changed.tool_calls, set())
        return replace(reply, content=changed.content, tool_calls=calls)

    async def _model_step(self, name: str, work: Callable[..., Awaitable[Message]], *args: object) -> Message:
        reply: Message = await self._ctx.step(
            name, work, *args, kind="model", details=self._agent.model.name, effect=False, cost=ONE_CALL
        )
        return reply

    async def _think(self, history: Sequence[Message], tools: Sequence[Tool], frame: Prompt) -> Message:
        agent, ctx = self._agent, self._ctx
        instructions = await agent.system_prompt(ctx)
        messages, ids = transcript.joined(history)
        window, summary = Window(messages), None
        if agent.summarize:
            window, summary = await self._summarized(Window.since_summary(messages, ctx.path))
        if window.summary:
            instructions = (
                f"{instructions}\n\nA summary of the conversation so far:\n{window.summary}".lstrip()
            )
        specs = [spec for tool in tools if (spec := await tool.offer(ctx))]
        system = [Message("system", instructions)] if instructions else []
        frame = replace(frame, messages=system, tools=specs)
        # Text that a hook may yet refuse must not reach listeners.
        stream = None if agent.hooks.has("after_model") or agent.hooks.has("after_run") else ctx.text_stream()
        try:
            reply = await self._ask(frame, window, stream)
        finally:
            if stream:
                stream.close()
        calls = transcript.with_usable_ids(reply.tool_calls, ids)
        return replace(reply, author=ctx.path, tool_calls=calls, summary=summary)

    async def _ask(self, frame: Prompt, window: Window, stream: TextStream | None) -> Message:
        shown = window.fitted(self._budget)
        while True:
            prompt = await self._hooked(replace(frame, messages=[*frame.messages, *shown]))
            try:
                return await policy.answer(self._ctx, self._agent.model, prompt, stream)
            except ContextOverflow as error:
                budget = sum(message.tokens() for message in shown) // 2
                if (shorter := window.fitted(budget)) == shown:
                    error.message += " Nothing more can be trimmed. Send less, or use a larger context."
                    raise
                self._budget, shown = budget, shorter

    async def _hooked(self, prompt: Prompt) -> Prompt:
        changed: object = await self._agent.hooks.fire_within_a_step(self._ctx, "before_model", prompt)
        if changed is prompt:
            return prompt
        if not (isinstance(changed, Prompt) and changed.messages):
            raise DefinitionError(
                f"before_model gave {changed!r:.80}. Return a Prompt with messages, or None."
            )
        return replace(changed, messages=transcript.checked(changed.messages, "prompt of before_model"))

    async def _summarized(self, window: Window) -> tuple[Window, Summary | None]:
        """Half the budget is cleared at a time, so that summaries are rare and prompts stay cacheable."""
        budget = self._agent.history_tokens
        if budget is None or window.tokens() <= budget:
            return window, None
        if (start := window.within(budget // 2).start) == window.start:
            return window, None
        text = window.summary
        for page in _pages(window.messages[window.start : start], 3 * budget // 4)[-MAX_SUMMARIES:]:
            so_far, words = f"{text}\n\n{page}".lstrip(), max(20, budget // 8)
            reply = await self._model_step("summary", self._summarize, so_far, words)
            text = clipped(reply.content, max(50, budget // 4))
        return Window(window.messages, start, text), Summary(text, len(window.messages) - start)

    async def _summarize(self, text: str, words: int) -> Message:
        while True:
            asked = [Message("system", _SUMMARIZE.format(words=words)), Message("user", text)]
            prompt = await self._hooked(Prompt(asked, path=self._ctx.path))
            try:
                return await policy.answer(self._ctx, self._agent.model, prompt, None)
            except ContextOverflow:
                if tokens_in(text) <= SHORTEST_RESULT:
                    raise
                text = clipped(text, tokens_in(text) // 2)


def _pages(messages: Sequence[Message], tokens: int) -> list[str]:
    """The messages as text, in pieces of about that many tokens."""
    pages = [""]
    for message in messages:
        calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
        line = clipped(" ".join([f"{message.name or message.role}:", message.content, *calls]), tokens // 2)
        if pages[-1] and tokens_in(pages[-1] + line) > tokens:
            pages.append("")
        pages[-1] += f"{line}\n"
    return pages
