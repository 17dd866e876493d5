"""The walk through docs/serving.md, with its own commands."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.gateways import command

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/serving.md").read_text()
SERVE = str(ROOT / re.search(r"    elenco serve (\S+)", PAGE)[1]), "--engine", "inline"


async def output(http, *program):
    here = [re.sub(r"(localhost|127.0.0.1):8000", http.url.removeprefix("http://"), each) for each in program]
    return await asyncio.to_thread(subprocess.check_output, here, text=True)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
async def test_a_new_user_asks_approves_after_a_restart_and_finds_the_slow_agent(tmp_path):
    ask, refund, read, answer, wait, ask_again, metrics = re.findall(r"^curl .*", PAGE, re.MULTILINE)
    [sdk] = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)
    async with command(tmp_path, *SERVE) as http:
        assert json.loads(await output(http, "sh", "-c", ask))["output"] == "ord-1 shipped on Monday."
        assert "event: run_paused" in await output(http, "sh", "-c", refund)
    async with command(tmp_path, *SERVE) as http:
        [pause] = json.loads(await output(http, "sh", "-c", read))["pauses"]
        await output(http, "sh", "-c", answer.replace("PAUSE", pause["id"]))
        assert json.loads(await output(http, "sh", "-c", wait))["output"] == "ord-1 is refunded."
        await output(http, "sh", "-c", ask_again)
        families = text_string_to_metric_families(await output(http, "sh", "-c", metrics))
        assert await output(http, sys.executable, "-c", sdk) == "ord-1 shipped on Monday.\n"
    timed = {
        (each.labels["actor"], each.labels.get("tool")) for family in families for each in family.samples
    }
    assert timed >= {("desk/orders", None), ("desk/orders", "track"), ("desk/billing", "refund")}
