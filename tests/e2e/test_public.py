"""What is released stays, what is new is added on purpose, and all of it is in the manual."""

import inspect
import re
import typing
from pathlib import Path

import pytest
import typer
from support.gateways import in_process
from support.scripts import saying

import elenco as e
from elenco.actors.api.state import State
from elenco.cluster.cli.main import app
from elenco.cluster.runtime.metrics.readings import FAMILIES

ROOT = Path(__file__).parents[2]
PAGES = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
# Only what is written as code counts, since a word such as "name" is on every page.
MANUAL = " ".join(match[0] for match in re.finditer(r"```(?s:.*?)```|`[^`]+`|^    .*", PAGES, re.MULTILINE))
RELEASED = set((ROOT / "tests/fixtures/public.txt").read_text().splitlines())
MADE_BY_ELENCO = {"Action", "Attempt", "Context", "Event", "Node", "Pause", "Result", "Run", "Usage"}
USED = [
    e.Runtime,
    e.Run,
    e.Context,
    State,
    e.Attempt,
    e.Event,
    e.Node,
    e.Pause,
    e.Result,
    e.StepInput,
    e.Usage,
]
INHERITED = {e.Actor: ["receive", "to_tree", "to_mermaid"], e.Model: ["reply"]}
INTERNAL = {
    *("Context.permit", "Context.spend", "Context.text_stream", "StepInput.after", "Usage.of"),
    *("Message(summary=)", "Planner(max_turns=)", "Prompt(path=)", "Message(redacts=)", "Context.hooks"),
}


def arguments(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            yield from typing.get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name != "self":
            yield name


def names():
    for name in e.__all__:
        yield name, name
        if name not in MADE_BY_ELENCO:
            yield from ((f"{name}({each}=)", each) for each in arguments(getattr(e, name)))
    for owner in [*USED, *INHERITED]:
        for name in INHERITED.get(owner) or {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}:
            if not name.startswith("_") and (full := f"{owner.__name__}.{name}") not in INTERNAL:
                yield full, name
                if inspect.isfunction(method := getattr(owner, name, None)):
                    yield from ((f"{full}({each}=)", each) for each in arguments(method))


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"elenco {name}", f"elenco {name}"
        for option in command.params:
            yield from ((f"elenco {name} {flag}", flag) for flag in option.opts if flag.startswith("-"))


def metrics():
    for name, family in FAMILIES.items():
        full = f"elenco_{name}{'_total' * (family.kind == 'counter')}"
        yield full, full


@pytest.fixture
async def surface(store):
    """Each thing that a program can rely on, and the word by which it is looked up."""
    async with in_process(saying("a"), store) as http:
        paths = (await http.read("/openapi.json"))["paths"]
    routes = {f"{method.upper()} {path}": path for path in paths for method in paths[path]}
    found = dict([*names(), *flags(), *metrics()]) | routes
    return {thing: word for thing, word in found.items() if thing not in INTERNAL}


def test_nothing_released_is_gone(surface):
    assert sorted(RELEASED - surface.keys()) == []


def test_nothing_is_public_by_accident(surface):
    assert sorted(surface.keys() - RELEASED) == []


def test_everything_public_can_be_looked_up(surface):
    missing = [
        thing
        for thing, word in surface.items()
        if not re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", MANUAL)
    ]
    assert missing == []
