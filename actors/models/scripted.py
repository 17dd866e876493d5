"""A model for tests and examples, which needs no key and no server."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Unpack

from elenco.actors.errors import DefinitionError
from elenco.actors.host import threads
from elenco.actors.models.chat import Message, Prompt, ToolCall
from elenco.actors.models.model import Attempt, Model, ModelOptions

Reply = str | ToolCall | Sequence[ToolCall]
Script = Callable[[Prompt], Reply | Awaitable[Reply]]


class ScriptedModel(Model):
    """Replies with each of `replies` in turn, starting over at each user message and repeating the last.

    A reply is text, `call_tool(...)`, a list of calls, or a function from the `Prompt` to one of those.
    The turn is read from the conversation, so every session, host and replay agrees on it.
    Usage counts words as tokens.

    Example:
        model = ScriptedModel(call_tool("add", a=2, b=3), lambda prompt: f"It is {prompt.results[-1]}.")
        agent = Agent("calculator", model=model, tools=[add])
    """

    def __init__(
        self, *replies: Reply | Script, name: str = "scripted", **options: Unpack[ModelOptions]
    ) -> None:
        options.setdefault("max_retries", 0)
        options.setdefault("timeout", None)
        super().__init__(name, **options)
        if not replies:
            raise DefinitionError(
                "ScriptedModel needs a reply: text, call_tool(...) or a function of the prompt."
            )
        self._replies = replies

    async def reply(self, prompt: Prompt, attempt: Attempt) -> Message:
        """Give the reply whose turn it is, and stream it a word at a time."""
        turn = sum(message.role == "assistant" for message in prompt.own)
        script = self._replies[min(turn, len(self._replies) - 1)]
        message = _message(await threads.call(script, prompt) if callable(script) else script)
        words = re.findall(r"\s*\S+\s*|\s+", message.content)
        for word in words:
            attempt.write(word)
        attempt.spend(
            input_tokens=len(prompt.text.split()), output_tokens=len(words) + len(message.tool_calls)
        )
        return message


def _message(reply: Any) -> Message:
    if isinstance(reply, str):
        return Message("assistant", reply)
    calls = list(reply) if isinstance(reply, Sequence) else [reply]
    if not all(isinstance(call, ToolCall) for call in calls):
        raise DefinitionError(f"a script gave {reply!r:.80}. Return text, call_tool(...) or a list of calls.")
    return Message("assistant", tool_calls=calls)
