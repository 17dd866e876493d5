import sys

import pytest
from cli_process import Shell

import elenco as e
from elenco.cluster.cli.loading import load

ROOT = 'root = e.Agent("root", model=e.ScriptedModel("hi"))\n'


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Loads in this process, and forgets the app's modules afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield Shell(tmp_path)
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]


def refusal(target):
    with pytest.raises(e.DefinitionError) as caught:
        load(target)
    return str(caught.value)


@pytest.mark.parametrize(
    ("file", "target", "module"),
    [
        ("app.py", "app.py:root", "app"),
        ("app.py", "app:root", "app"),
        ("shop/app.py", "shop.app:root", "shop.app"),
        ("a:b c/2 my-app.py", "a:b c/2 my-app.py:root", "2 my-app"),
        ("test.py", "test.py:root", "test"),
    ],
)
def test_an_app_is_imported_under_its_own_name(shell, file, target, module):
    shell.write(ROOT, file)
    assert load(target) is sys.modules[module].root


def test_an_app_saved_on_windows_loads(shell):
    (shell.folder / "app.py").write_text(f"import elenco as e\n{ROOT}", encoding="utf-8-sig", newline="\r\n")
    assert load("app.py:root").name == "root"


@pytest.mark.parametrize("file", ["json.py", "mailbox.py", "ray.py", "elenco.py", "__main__.py", "my.app.py"])
def test_a_name_that_hosts_could_not_import_is_refused_with_one_that_works(shell, file):
    shell.write(ROOT, file)
    suggested = refusal(f"{file}:root").partition("Rename the file, say to ")[2].removesuffix(".")
    (shell.folder / file).rename(suggested)
    assert load(f"{suggested}:root").name == "root"


def test_a_package_beside_the_file_is_not_loaded_in_its_place(shell):
    shell.write(ROOT)
    shell.write(ROOT, "app/__init__.py")
    assert "another module is already named 'app'" in refusal("app.py:root")


@pytest.mark.parametrize(
    ("source", "place", "cause"),
    [
        ("def broken(:", "app.py, line 2", "SyntaxError: invalid syntax"),
        ("import not_installed", "app.py, line 2", "No module named 'not_installed'"),
        ("import json\njson.loads('')", "app.py, line 3", "JSONDecodeError: Expecting value"),
        ("import helper", "helper.py, line 2", "ZeroDivisionError"),
        ("raise SystemExit(0)", "app.py, line 2", "It exits with 0"),
        ("e.Team('desk', model='openai:x', members=[])", "app.py, line 2", "desk: it needs at least one"),
    ],
)
def test_an_app_that_does_not_import_names_the_line_and_the_cause(shell, source, place, cause):
    shell.write(source)
    shell.write("1 / 0", "helper.py")
    message = refusal("app.py:root")
    assert message.startswith(f"{place}: the app does not import.") and cause in message


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("gone.py:root", "gone.py: there is no such file"),
        ("gone.deeper:root", "gone.deeper: there is no such module"),
        (":root", "is not a file or a module"),
        ("app.py", "as in app.py:NAME. Its actors are: root."),
        ("app.py:rot", "nothing in it is named 'rot'. Its actors are: root."),
        ("app.py:number", "'number' is of type int, not an actor"),
        ("json:root", "It has no actors"),
    ],
)
def test_a_target_that_names_no_actor(shell, target, said):
    shell.write(ROOT + "number = 1")
    assert said in refusal(target)
