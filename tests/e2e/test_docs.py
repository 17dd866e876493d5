"""Every Python block in the docs is a whole script, and runs."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import completion

ROOT = Path(__file__).parents[2]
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
