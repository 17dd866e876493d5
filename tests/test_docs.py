"""Every Python block in the docs is a whole script, and runs."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import completion

import elenco

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1)
]


@pytest.mark.parametrize("code", BLOCKS)
async def test_an_example_runs(code, server, tmp_path):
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
    assert (done.returncode, done.stderr) == (0, "")


def test_every_exported_name_can_be_looked_up():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert not set(elenco.__all__) - words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
