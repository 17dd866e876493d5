"""The part of a conversation that a model is shown. There is no I/O here.

A window starts at a question, or within a long turn at a reply, so no call is parted from its result.
System messages and the question of the turn are always shown.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from elenco.actors.models.chat import BYTES_PER_TOKEN, Message, tokens_in
from elenco.actors.protocol.values import MAX_BYTES

SHORTEST_RESULT = 50  # tokens
#: In a turn that is nearly too large to store, the tool results share this many tokens.
STORED_TOKENS = 500_000


@dataclass(frozen=True)
class Window:
    messages: Sequence[Message]
    start: int = 0
    summary: str = ""  # of what lies before `start`

    @classmethod
    def since_summary(cls, messages: Sequence[Message], author: str) -> "Window":
        for index in reversed(range(len(messages))):
            if (summary := messages[index].summary) and messages[index].author == author:
                start = max(0, index - summary.keeps)
                while start and messages[start].role == "tool":  # a parent may have changed the history
                    start -= 1
                return cls(messages, start, summary.text)
        return cls(messages)

    def shown(self) -> list[Message]:
        if not self.start:
            return list(self.messages)
        asked = last_question(self.messages[: self.start + 1])
        before = enumerate(self.messages[: self.start])
        return [m for index, m in before if m.role == "system" or index == asked] + [
            *self.messages[self.start :]
        ]

    def tokens(self) -> int:
        return tokens_in(self.summary) + sum(message.tokens() for message in self.shown())

    def within(self, budget: int) -> "Window":
        """The widest window that fits, or else the narrowest."""
        asked = last_question(self.messages)
        starts = [self.start] + [
            index
            for index, message in enumerate(self.messages)
            if index > self.start
            and (is_question(message) or (index > asked and message.role == "assistant"))
        ]
        first = bisect_left(starts, True, key=lambda start: replace(self, start=start).tokens() <= budget)
        return replace(self, start=starts[min(first, len(starts) - 1)])

    def fitted(self, budget: int | None) -> list[Message]:
        """What is shown within a budget. Tool results are clipped if need be, but never a question."""
        if budget is None:
            return self.shown()
        window = self.within(budget)
        shown = window.shown()
        if (excess := window.tokens() - budget) <= 0:
            return shown
        results = [message.tokens() for message in shown if message.role == "tool"]
        return _with_results_clipped(shown, (sum(results) - excess) // max(1, len(results)) - 4)


def is_question(message: Message) -> bool:
    """What an agent or a pattern says in the user's role has an author."""
    return message.role == "user" and not message.author


def last_question(messages: Sequence[Message]) -> int:
    return next((index for index in reversed(range(len(messages))) if is_question(messages[index])), -1)


def storable(messages: list[Message]) -> list[Message]:
    """A turn's messages, with its tool results clipped if they are too large to store together."""
    size = sum(m.tokens() * BYTES_PER_TOKEN + sum(len(each.data) for each in m.media) for m in messages)
    if size < 0.9 * MAX_BYTES:
        return messages
    bare = [replace(message, media=[]) if message.role == "tool" else message for message in messages]
    return _with_results_clipped(bare, STORED_TOKENS // len(messages))


def _with_results_clipped(messages: Sequence[Message], tokens: int) -> list[Message]:
    tokens = max(SHORTEST_RESULT, tokens)
    return [
        replace(m, content=clipped(m.content, tokens), media=[])
        if m.role == "tool" and m.tokens() > tokens
        else m
        for m in messages
    ]


def clipped(text: str, tokens: int) -> str:
    """Both ends of a text, with a note where the middle was."""
    data, note = text.encode(errors="replace"), b"\n[... too long, so the middle is left out ...]\n"
    if len(data) <= tokens * BYTES_PER_TOKEN:
        return text
    half = max(1, (tokens * BYTES_PER_TOKEN - len(note)) // 2)
    return (data[:half] + note + data[-half:]).decode(errors="ignore")
