"""Recognises the requests that Open WebUI makes for itself, such as for a chat's title or tags.

It sends them to the chat's own model, and each quotes the chat. As a run, one could repeat what the
user had asked for, such as a refund.
"""

from elenco.cluster.serving.gateway.chat import ChatMessage
from elenco.cluster.serving.gateway.errors import Refusal

#: Open WebUI replaces this, in a connection's headers, with the task's name. For a chat that is empty.
PLACEHOLDER = "{{TASK}}"


def refuse_background_task(task_header: str | None, last: ChatMessage, *, streamed: bool) -> None:
    """The header is exact. Only a connection that lacks it is judged by the form of its prompt."""
    if task_header == PLACEHOLDER:
        raise Refusal(
            400,
            "BadValue",
            f"the header X-OpenWebUI-Task is still {PLACEHOLDER}, so this Open WebUI cannot tell its "
            "background tasks from chats. Upgrade it.",
        )
    if task_header or (task_header is None and not streamed and _is_default_task_prompt(last)):
        raise Refusal(
            400,
            "BackgroundTask",
            "this is a background task of Open WebUI, such as a chat's title, and as a run it could use "
            "tools. Choose a plain model as Open WebUI's task model, or turn the task off. If this is a "
            "real message, send it with an empty X-OpenWebUI-Task header.",
        )


def _is_default_task_prompt(message: ChatMessage) -> bool:
    """A user's question about a document has the same heading, but does not quote the chat."""
    text = message.content
    return isinstance(text, str) and text.startswith("### Task:") and "\n<chat_history>\n" in text
