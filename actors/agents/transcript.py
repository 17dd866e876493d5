"""Turns as chat messages, and keeping a transcript valid: each call has its own id and exactly one result."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from elenco.actors.agents.unfinished import unfinished_messages
from elenco.actors.errors import BadValue
from elenco.actors.models.chat import Message, ToolCall, as_text, message_from
from elenco.actors.protocol.turns import Turn

ChatHistory = Sequence[Mapping[str, Any] | Message]

_CALL_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)


def messages_of(turn: Turn, author: str = "") -> list[Message]:
    """An agent remembers its messages. Any other actor's turn is a question and an answer."""
    unfinished = turn.status not in ("completed", "running")
    if not are_messages(turn.notes):
        if unfinished:
            return unfinished_messages(turn)
        return [message_from("user", turn.input), Message("assistant", as_text(turn.output), author=author)]
    if turn.status == "running":  # the receiver's hooks may have changed the question
        return [message_from("user", turn.input), *turn.notes[1:]]
    return [replace(each, unfinished=True) for each in turn.notes] if unfinished else list(turn.notes)


def are_messages(notes: Any) -> bool:
    return isinstance(notes, list) and bool(notes) and all(isinstance(each, Message) for each in notes)


def opening(history: Sequence[Turn], message: Any) -> list[Message]:
    """How a turn starts: with the message, unless another actor has already begun on it."""
    return [] if history and history[-1].status == "running" else [message_from("user", message)]


def with_answer(notes: Any, output: Any) -> Any:
    """A turn's messages, made to show the answer that was really given."""
    if not are_messages(notes):
        return notes
    *messages, answer = notes
    old, new = answer.content, as_text(output)
    for index in reversed(range(len(messages))):  # a final tool's result says the same
        if messages[index].role != "tool":
            if messages[index].tool_calls:  # and its arguments may
                messages[index] = rewritten(messages[index], {old: new})
            break
        if messages[index].content == old:
            messages[index] = replace(messages[index], content=new)
    return [*messages, replace(answer, content=new, extra={}, reasoning="")]


def rewritten(message: Message, changes: Mapping[str, str]) -> Message:
    """The message with each of those texts replaced, where it is a whole argument of a call."""

    def change(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: change(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(change, value))
        return changes.get(value, value) if isinstance(value, str) else value

    def change_arguments(call: ToolCall) -> ToolCall:
        try:
            old = json.loads(call.arguments)
            return call if (new := change(old)) == old else replace(call, arguments=as_text(new))
        except (ValueError, RecursionError):  # such a call did not run
            return call

    return replace(message, tool_calls=list(map(change_arguments, message.tool_calls)))


def with_screened(messages: Iterable[Message], pairs: Sequence[tuple[Any, Any]]) -> list[Message]:
    """Where a question or an argument is the first of a pair, it becomes the second."""
    texts = {as_text(sent): as_text(screened) for sent, screened in pairs}
    questions = {message_from("user", sent).content: message_from("user", left) for sent, left in pairs}

    def screen(message: Message) -> Message:
        if message.role == "user" and (left := questions.get(message.content)):
            return replace(message, content=left.content, media=left.media)
        return rewritten(message, texts)

    return list(map(screen, messages))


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
