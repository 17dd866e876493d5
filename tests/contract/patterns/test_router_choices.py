"""A router runs the very choice that its selector returned, however alike the choices look."""

import importlib
import sys
from functools import partial

import pytest
from support.scripts import saying

import elenco as e


def says(text, step):
    return text


def closure(text):
    def send(step):
        return text

    return send


class Mailer:
    def __init__(self, region):
        self.region = region

    def send(self, step):
        return self.region

    __call__ = send


#: Each makes a step that answers with a text. The text does not show in its drawing.
KINDS = {
    "closure": closure,
    "partial": lambda text: partial(says, text),
    "method": lambda text: Mailer(text).send,
    "object": Mailer,
    "agent": lambda text: saying("clerk", text),
    "step": lambda text: e.Step("send", closure(text)),
    "list": lambda text: [closure(text)],
    "steps": lambda text: e.Steps(closure(text)),
    "condition": lambda text: e.Condition(text == "ours", [closure("ours")], else_steps=[closure("theirs")]),
}


def routing(selector, *choices):
    return e.Workflow("flow", steps=[e.Router(selector, choices)])


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
async def test_a_step_that_only_looks_like_a_choice_is_refused(run, make):
    picks = {text: make(text) for text in ("ours", "theirs")}
    flow = routing(lambda step: picks[step.input], picks["ours"])
    assert (await run(flow, "ours")).output == "ours"
    assert "Return one of those very steps" in str((await run(flow, "theirs")).error)


@pytest.mark.parametrize("kind", ["list", "steps", "condition"])
async def test_choices_that_look_alike_are_told_apart(run, kind):
    picks = {text: KINDS[kind](text) for text in ("ours", "theirs")}
    flow = routing(lambda step: picks[step.input], *picks.values())
    assert [(await run(flow, text)).output for text in picks] == list(picks)


async def test_a_step_that_differs_only_in_its_approval_is_another_step(run):
    send = closure("sent")
    flow = routing(lambda step: e.Step("send", send, approval=True), e.Step("send", send))
    assert "Return one of those very steps" in str((await run(flow)).error)


async def test_a_target_of_two_choices_is_refused(run):
    send = closure("sent")
    flow = routing(lambda step: send, e.Step("now", send), e.Step("later", send, approval=True))
    assert "may mean any of now and later" in str((await run(flow)).error)


async def test_a_list_that_the_selector_fills_again_is_read_again(run):
    first, second, chosen = e.Step("first", closure("1")), e.Step("second", closure("2")), []

    def select(step):
        chosen[:] = [first if step.input == "1" else second]
        return chosen

    flow = routing(select, [first], [second])
    assert [(await run(flow, text)).output for text in "12"] == ["1", "2"]


MODULE = """
from functools import partial
import elenco as e

def plain(step):
    return "plain"

def says(text, step):
    return text

def closure(text):
    def send(step):
        return text
    return send

class Counter:
    def __init__(self, text):
        self.text, self.calls = text, 0

    def count(self, step):
        self.calls += 1
        return self.text

def agent(name, text):
    return e.Agent(name, model=e.ScriptedModel(text))

CHOICES = {
    "plain": plain,
    "partial": partial(says, "partial"),
    "closure": closure("closure"),
    "method": Counter("method").count,
    "agent": agent("clerk", "agent"),
    "step": e.Step("step", lambda step: "step"),
    "left": e.Steps(closure("left")),
    "right": e.Steps(closure("right")),
    "list": [plain, closure("list")],
}
TARGETS = {"target": agent("inner", "target")}
OTHERS = {"by name": "step", "several": [plain, "clerk"], "nothing": None}
STRANGERS = {
    "other agent": agent("clerk", "wrong"),
    "other partial": partial(says, "wrong"),
    "other method": Counter("wrong").count,
    "other steps": e.Steps(closure("wrong")),
}

def select(step):
    return (CHOICES | TARGETS | OTHERS | STRANGERS)[step.input]

flow = e.Workflow("flow", steps=[e.Router(select, [*CHOICES.values(), e.Step("outer", TARGETS["target"])])])
"""


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    name = f"routes_{request.node.callspec.id}"  # a module's identities hold for its first import
    (tmp_path / f"{name}.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module(name)
    del sys.modules[name]


async def test_a_selector_from_a_module_returns_the_modules_own_steps(runtime, module):
    expected = {text: text for text in [*module.CHOICES, *module.TARGETS]}
    expected |= {"by name": "step", "several": "agent", "nothing": "nothing"}
    async with runtime(module.flow) as rt:
        for _ in range(2):  # the second time, the counter that ran differs from the module's own
            assert {text: (await rt.run(text)).output for text in expected} == expected
        for text in module.STRANGERS:
            assert "Return one of those very steps" in str((await rt.run(text)).error), text
