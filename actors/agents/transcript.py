"""Turns as chat messages, and keeping a transcript valid: each call has its own id and exactly one result."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from elenco.actors.errors import BadValue
from elenco.actors.kernel.history import Turn
from elenco.actors.models.chat import Message, ToolCall, as_text, message_from

ChatHistory = Sequence[Mapping[str, Any] | Message]

_CALL_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)


def messages_of(turn: Turn, author: str = "") -> list[Message]:
    """An agent remembers its messages. Any other actor's turn is a question and an answer."""
    if isinstance(turn.notes, list) and turn.notes and all(isinstance(each, Message) for each in turn.notes):
        return turn.notes
    return [message_from("user", turn.input), Message("assistant", as_text(turn.output), author=author)]


def opening(history: Sequence[Turn], message: Any) -> list[Message]:
    """How a turn starts: with the message, unless another actor has already begun on it."""
    return [] if history and not history[-1].finished else [message_from("user", message)]


def with_usable_ids(calls: Iterable[ToolCall], taken: set[str]) -> list[ToolCall]:
    """Servers leave call ids blank or reuse them, and then refuse the history that results."""
    usable = []
    for call in calls:
        id = call.id
        while id in taken or not _CALL_ID.fullmatch(id):
            id = "call_" + hashlib.sha256(f"{id!r}{len(taken)}".encode()).hexdigest()[:24]
        taken.add(id)
        usable.append(call if id == call.id else replace(call, id=id))
    return usable


def joined(history: Iterable[Message]) -> tuple[list[Message], set[str]]:
    """One transcript, and its call ids. Parts that were written in parallel may have chosen the same ones."""
    messages, renamed = [], {}
    taken: set[str] = set()
    for message in history:
        if message.tool_calls:
            calls = with_usable_ids(message.tool_calls, taken)
            pairs = zip(message.tool_calls, calls, strict=True)
            renamed = {old.id: new.id for old, new in pairs if old is not new}
            message = replace(message, tool_calls=calls) if renamed else message
        elif message.call_id in renamed:
            message = replace(message, call_id=renamed[message.call_id])
        messages.append(message)
    return messages, taken


def given_turn(history: ChatHistory) -> Turn:
    """A caller's chat history, in Chat Completions' form or ours, as a turn."""
    return Turn(notes=checked(history, "history"))


def checked(history: ChatHistory, what: str) -> list[Message]:
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, given in enumerate(history):
        message = given if isinstance(given, Message) else _read(what, number, given)
        if message.role == "tool" and message.call_id in unanswered:
            unanswered.remove(message.call_id)
        elif message.role == "tool" or unanswered:
            raise BadValue(
                f"{what}[{number}] is out of place. Follow each tool call with exactly one result."
            )
        else:
            unanswered = [call.id for call in message.tool_calls]
            if len(set(unanswered)) < len(unanswered):
                raise BadValue(f"{what}[{number}] has tool calls that share an id. Give each its own.")
        messages.append(message)
    if unanswered:
        raise BadValue(f"in the {what}, tool call {unanswered[0]!r} has no result. Add one.")
    return messages


def _read(what: str, number: int, given: Mapping[str, Any]) -> Message:
    try:
        role, content = given["role"], given.get("content") or ""
        calls = [
            ToolCall(str(call["function"]["name"]), as_text(call["function"]["arguments"]), str(call["id"]))
            for call in given.get("tool_calls") or ()
        ]
        if role in ("system", "user", "assistant", "tool") and isinstance(content, str):
            return Message(role, content, calls, str(given.get("tool_call_id", "")))
    except (KeyError, TypeError):
        pass
    raise BadValue(
        f"{what}[{number}] is not a chat message. Write {{'role': 'user', 'content': 'some text'}}, "
        "with the role system, user, assistant or tool."
    )
