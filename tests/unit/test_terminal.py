import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

import elenco as e
from elenco.actors.protocol.runs import Decision
from elenco.cluster.cli.terminal.events import EventView
from elenco.cluster.cli.terminal.prompt import decision_in
from elenco.cluster.cli.terminal.text import printable
from elenco.cluster.serving.schemas import event_view


def event(type, position="r.1", data=None, path="desk"):
    return event_view(e.Event(0, type, path, "r", None, position, "", 0, data, None), "run")


def drawn(*events, height=24):
    view, screen = EventView(io.StringIO()), Console(file=io.StringIO(), width=40, height=height)
    for each in events:
        view.show(each)
    screen.print(view)
    return screen.file.getvalue().splitlines()


@given(st.text(st.characters()))
def test_no_control_character_is_printed(text):
    shown = printable(text).replace("\n", "").replace("\t", "")
    assert not {unicodedata.category(character) for character in shown} & {"Cc", "Cs"}


def test_ordinary_text_is_unchanged():
    text = "[b]olá[/b]\n\t日本語 👩‍👩‍👧 C:\\new"
    assert printable(text) == text


def test_a_reset_withdraws_only_its_own_text():
    assert drawn(
        event("text_delta", "r.1", "wrong"),
        event("text_delta", "r.2", "kept", path="desk/orders"),
        event("text_reset", "r.1"),
        event("text_delta", "r.1", "right"),
    ) == ["desk/orders: kept", "right"]


def test_text_before_a_tool_call_is_erased():
    before = event("text_delta", "r.1", "Let me check."), event("model_finished", "r.1")
    assert drawn(*before, event("text_delta", "r.3", "Done.")) == ["Done."]


def test_a_long_draft_shows_its_end_and_fits_the_screen():
    lines = [f"line {number}" for number in range(100)]
    assert drawn(event("text_delta", data="\n".join(lines)), height=10) == lines[-8:]


@pytest.mark.parametrize(
    ("line", "kind", "takes", "decided"),
    [
        ("Y", "approval", "arguments", Decision(True)),
        ("No, too much", "approval", "arguments", Decision(False, "too much")),
        ("yes, but only half", "approval", "arguments", None),
        ("now what?", "approval", "arguments", None),
        ('y {"cents": 1}', "approval", "arguments", Decision(True, arguments={"cents": 1})),
        ('y {"cents": 1', "approval", "arguments", None),
        ('y {"cents": 1}', "approval", "nothing", None),
        ('y {"cents": 1}', "approval", "value", Decision(True, value={"cents": 1})),
        ("north", "approval", "value", None),
        ("north", "question", "value", Decision(True, value="north")),
        ("north", "signature", "value", Decision(True, value="north")),
        ("n", "question", "value", Decision(False, value="n")),
        ("north", "question", "nothing", None),
        ("y", "replay_error", "nothing", Decision(True)),
    ],
)
def test_a_line_at_a_pause(line, kind, takes, decided):
    assert decision_in(line, {"kind": kind, "takes": takes}) == decided
