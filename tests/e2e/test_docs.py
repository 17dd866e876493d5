"""The docs are true: each Python block is a script that runs, and their links, paths and names exist."""

import ast
import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.gateways import command
from support.server import completion

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: A script, and what the page then says that it prints or logs.
EXAMPLE = re.compile(
    r"```python\n(.*?)```(?:\n\nIt prints:\n\n```text\n(.*?)```|\n\nIt logs `(.*?)`)?", re.DOTALL
)
BLOCKS = [
    pytest.param(*example, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, example in enumerate(EXAMPLE.findall(page.read_text()), 1)
]
SOURCE_FOLDERS = ("actors", "topology", "cluster")


@pytest.mark.parametrize(("code", "printed", "logged"), BLOCKS)
async def test_an_example_runs(code, printed, logged, server, tmp_path):
    server.model(lambda _: completion("It has shipped."))
    (tmp_path / "app.py").write_text(code)
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "app.py"],
        cwd=tmp_path,
        env={**os.environ, "OPENAI_BASE_URL": server.url},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    if logged:
        assert done.stderr.splitlines()[-1:] == [logged]
    else:
        assert done.stderr == ""
    if printed:
        assert done.stdout == printed


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
async def test_the_tutorials_service_takes_an_approval_after_a_restart(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "app.py").write_text(EXAMPLE.findall(page)[-1][0])
    [app] = re.findall(r"^    elenco serve (.*)", page, re.MULTILINE)
    ask, refund, approve = re.findall(r"^(?:curl|elenco) .*", page, re.MULTILINE)

    async def output_of(line, http):
        line = re.sub(r"(localhost|127.0.0.1):8000", http.url.removeprefix("http://"), line)
        program, *arguments = shlex.split(line)
        start = [sys.executable, "-m", "elenco.cluster.cli"] if program == "elenco" else [program]
        return await asyncio.to_thread(subprocess.check_output, [*start, *arguments], text=True)

    async with command(tmp_path, app, "--engine", "inline") as http:
        assert json.loads(await output_of(ask, http))["output"] == "It shipped on Monday."
        assert json.loads(await output_of(refund, http))["status"] == "paused"
    async with command(tmp_path, app, "--engine", "inline") as http:
        assert f"It prints `{(await output_of(approve, http)).strip()}`" in page


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_paths_exist(page):
    folders = "|".join([*SOURCE_FOLDERS, "src", "tests", "benchmarks", "examples", "k8s"])
    paths = re.findall(rf"`((?:{folders})/[\w./-]*)`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_page_names_real_classes_and_methods():
    defined = set()
    for file in (file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*.py")):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef):
                methods = [each.name for each in node.body if hasattr(each, "name")]
                defined |= {node.name, *(f"{node.name}.{method}" for method in methods)}
    named = set(re.findall(r"`([A-Z][a-z]\w*(?:\.\w+)?)`", (ROOT / "docs/architecture.md").read_text()))
    assert named
    assert named - defined == set()
