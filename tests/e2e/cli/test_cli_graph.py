import pytest
from cli_process import Shell

APP = """
orders, billing = (e.Agent(name, model="openai:some-model") for name in ("orders", "billing"))
team = e.Team("desk", model="openai:some-model", members=[orders, billing])
"""
TREE = "desk (Team, coordinate)\n├── orders (Agent)\n└── billing (Agent)\n"


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write(APP)
    return shell


def test_it_draws_a_tree_without_a_key_or_a_store(shell):
    done = shell.elenco("graph", "app.py:team")
    assert (done.returncode, done.stdout, done.stderr) == (0, TREE, "")
    assert not (shell.folder / ".elenco").exists()


def test_it_draws_mermaid(shell):
    done = shell.elenco("graph", "app:team", "--mermaid")
    assert done.returncode == 0
    assert [line.strip() for line in done.stdout.splitlines()] == [
        "flowchart TD",
        'n0["desk (Team, coordinate)"]',
        'n1["orders (Agent)"]',
        'n2["billing (Agent)"]',
        "n0 --> n1",
        "n0 --> n2",
    ]


def test_it_does_not_import_ray(shell):
    shell.write(APP + "import atexit, sys\natexit.register(lambda: print('Ray:', 'ray' in sys.modules))")
    assert shell.elenco("graph", "app.py:team").stderr == "Ray: False\n"


def test_what_the_app_prints_stays_out_of_the_drawing(shell):
    shell.write(APP + "print('loading')")
    done = shell.elenco("graph", "app.py:team")
    assert (done.stdout, done.stderr) == (TREE, "loading\n")


def test_a_terminal_without_box_characters_still_gets_the_names(shell, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = shell.elenco("graph", "app.py:team")
    assert done.returncode == 0
    assert "billing (Agent)" in done.stdout


@pytest.mark.parametrize(
    ("extra", "target", "reason"),
    [
        ("", "app.py:taem", "Its actors are: orders, billing, team."),
        ("e.Graph('g', edges=[(orders, billing), (billing, orders)])", "app.py:team", "form a cycle"),
    ],
)
def test_a_mistake_is_one_line_on_stderr(shell, extra, target, reason):
    shell.write(APP + extra)
    done = shell.elenco("graph", target)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert reason in line
