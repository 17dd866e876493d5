"""What the simulated model says. It plays any topology from the tools offered. There is no I/O here."""

import json

from elenco.actors.models.chat import Message, Prompt, ToolCall, ToolSpec
from elenco.cluster.simulated.arguments import arguments_for
from elenco.cluster.simulated.choices import choose, mentioned

#: Begins every answer, so that none can be taken for a real model's.
LABEL = "[simulated] "


def decide(prompt: Prompt) -> Message:
    """Call one tool if none has been called since the user spoke. Otherwise answer from the results."""
    if prompt.tools and not prompt.results:
        tool = _pick(prompt)
        arguments = json.dumps(arguments_for(tool.parameters, prompt.user))
        return Message(
            "assistant", tool_calls=[ToolCall(tool.name, arguments, f"call_{len(prompt.messages)}")]
        )
    answer = "\n".join(prompt.results) if prompt.results else f"Noted: {prompt.user}"
    return Message("assistant", LABEL + answer.replace(LABEL, ""))


def _pick(prompt: Prompt) -> ToolSpec:
    fitting = [tool for tool in prompt.tools if mentioned(_names(tool), prompt.user)] or prompt.tools
    tools = {tool.name: tool for tool in fitting}
    return tools[choose(list(tools), prompt.user)]


def _names(tool: ToolSpec) -> list[object]:
    """What a message can ask for a tool by: its name, or one of its choices, such as a member."""
    arguments = tool.parameters.get("properties", {}).values()
    return [tool.name, *(choice for schema in arguments for choice in schema.get("enum", ()))]
