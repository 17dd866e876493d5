"""What the simulated model says. It plays any topology from the tools offered. There is no I/O here."""

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from elenco.actors.models.chat import TOOL_CHOICES, Message, Prompt, ToolCall, ToolSpec
from elenco.cluster.devtools.mock_model.arguments import arguments_for, value_for
from elenco.cluster.devtools.mock_model.choices import choose, mentioned
from elenco.cluster.devtools.mock_model.profile import Profile

#: Begins every answer, so that none can be taken for a real model's.
LABEL = "[simulated] "
#: The most members that get a part in one plan or task list.
MAX_PARTS = 3

_FILLER = ("and", "so", "on")
_SCHEMA = re.compile(r"as JSON alone, fitting this schema:\n(.+)")
_ROSTER = re.compile(r"^- ([\w-]+)(?::|$)", re.MULTILINE)
_TRAIL = re.compile(r"\[via ([\w-]+)\]")
_CORRECTION = re.compile(r"^Error: run_plan failed\..* The members are (.+)\.$")
#: These need an id that only an earlier call can give.
_NEVER_FIRST = {"forget", "execute_task", "execute_tasks_parallel", "update_task_status", "add_task_note"}
_PLAIN = Profile()

Calls = list[tuple[str, dict[str, Any]]]


def decide(prompt: Prompt, profile: Profile = _PLAIN) -> Message:
    """Act once for each message from the user, and then answer from the results."""
    calls = [] if prompt.tool_choice == "none" else _Turn(prompt, profile).calls()
    if not calls:
        return Message("assistant", _answer(prompt, profile))
    return Message(
        "assistant",
        tool_calls=[
            ToolCall(name, json.dumps(arguments), f"call_{len(prompt.messages)}_{number}")
            for number, (name, arguments) in enumerate(calls)
        ],
    )


class _Turn:
    def __init__(self, prompt: Prompt, profile: Profile) -> None:
        self._prompt = prompt
        self._profile = profile
        self._task = prompt.user
        self._tools = {tool.name: tool for tool in prompt.tools}
        self._called = [call.name for message in prompt.own for call in message.tool_calls]

    def calls(self) -> Calls:
        choice = self._prompt.tool_choice
        if choice not in TOOL_CHOICES and choice in self._tools:
            return self._call(choice)
        if {"create_task", "execute_tasks_parallel", "mark_all_complete"} <= self._tools.keys():
            calls = self._work_through_tasks()
        else:
            calls = self._corrected_plan() or self._one_tool()
        if not calls and choice == "required" and self._tools:
            return self._call(self._pick(self._prompt.tools))
        return calls

    def _one_tool(self) -> Calls:
        """An agent that was handed the conversation acts too, but does not hand it on."""
        handed = "handoff" in self._called
        if self._prompt.results and self._called[-1:] != ["handoff"]:
            return []
        if "run_plan" in self._tools:
            return self._call("run_plan")
        barred = {*_NEVER_FIRST, *_TRAIL.findall(self._task), *(["handoff"] if handed else [])}
        usable = [tool for tool in self._prompt.tools if tool.name not in barred]
        return self._call(self._pick(usable)) if usable else []

    def _work_through_tasks(self) -> Calls:
        if "create_task" not in self._called:
            return self._call("create_task")
        if "execute_tasks_parallel" not in self._called:
            ids = re.findall(r"^Created (t\d+) ", "\n".join(self._prompt.results), re.MULTILINE)
            return [("execute_tasks_parallel", {"task_ids": ids})] if ids else []
        if "mark_all_complete" not in self._called:
            return [("mark_all_complete", {"summary": _answer(self._prompt, self._profile)})]
        return []

    def _corrected_plan(self) -> Calls:
        """A planner's own prompt may not list its members, but the refusal of a first plan does."""
        if self._called.count("run_plan") == 1 and (found := _CORRECTION.match(self._prompt.results[-1])):
            return self._plan(re.split(", | and ", found[1]))
        return []

    def _call(self, name: str) -> Calls:
        schema = self._tools[name].parameters
        known = schema.get("properties", {})
        arguments = arguments_for(schema, self._task, self._profile.seed)
        if name == "run_plan" and "steps" in known:
            briefing = _system(self._prompt).rpartition("You plan work for these members:")[2]
            return self._plan(_ROSTER.findall(briefing.partition("Answer directly if you can.")[0]))
        if name == "create_task" and (members := known.get("assignee", {}).get("enum")):
            return [(name, arguments | {"title": "Task", "assignee": each}) for each in self._some(members)]
        if known.keys() == {"task"} and not name.startswith(("delegate_task_to_", "transfer_to_")):
            arguments["task"] = f"{self._task} [via {name}]"  # or a graph with a cycle would never end
        return [(name, arguments)]

    def _plan(self, members: Sequence[str]) -> Calls:
        steps = [
            {"id": f"s{number}", "member": member, "input": self._task}
            for number, member in enumerate(self._some(members or ["anyone"]), 1)
        ]
        return [("run_plan", {"steps": steps})]

    def _some(self, members: Sequence[str]) -> list[str]:
        start = members.index(choose(members, self._task, self._profile.seed))
        return (mentioned(members, self._task) or [*members[start:], *members[:start]])[:MAX_PARTS]

    def _pick(self, tools: Sequence[ToolSpec]) -> str:
        fitting = [tool for tool in tools if mentioned(_names(tool), self._task)] or tools
        return choose([tool.name for tool in fitting], self._task, self._profile.seed)


def _names(tool: ToolSpec) -> list[object]:
    """What a message can ask for a tool by: its name, or one of its choices, such as a member."""
    arguments = tool.parameters.get("properties", {}).values()
    choices = (choice for schema in arguments for choice in schema.get("enum", ()))
    return [tool.name, tool.name.removeprefix("transfer_to_"), *choices]


def _answer(prompt: Prompt, profile: Profile) -> str:
    said = "\n".join(prompt.results) if prompt.results else f"Noted: {prompt.user}"
    text = LABEL + said.replace(LABEL, "")
    if size := profile.reply_tokens:
        words = itertools.chain(text.split(maxsplit=size)[:size], itertools.cycle(_FILLER))
        text = " ".join(itertools.islice(words, size))
    schema = _schema(prompt)
    return text if schema is None else json.dumps(value_for(schema, text, profile.seed))


def _schema(prompt: Prompt) -> dict[str, Any] | None:
    """An agent that has tools states its `output_schema` only in its instructions."""
    if prompt.schema is None and (found := _SCHEMA.search(_system(prompt))):
        with suppress(ValueError):
            return dict(json.loads(found[1]))
    return prompt.schema


def _system(prompt: Prompt) -> str:
    return "\n".join(message.content for message in prompt.messages if message.role == "system")
