"""An app's fingerprint changes with whatever decides its answers, and with nothing else."""

import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from elenco.cluster.serving.batch.fingerprint import fingerprint

ROOT = Path(__file__).parents[3]
APP = '''
import functools, os, threading, time, uuid
from pydantic import BaseModel
import elenco as e

RATE = 0.2
STARTED, TOKEN, LOCK = time.time(), uuid.uuid4().hex, threading.Lock()

class Answer(BaseModel):
    total: int

class Shop:
    def __init__(self):
        self.opened = time.time()

    def stock(self, item: str) -> int:
        return 7

@functools.cache
def taxed(cents):
    return cents * (1 + RATE)

def price(item: str) -> float:
    """Price an item."""
    with LOCK:  # one at a time
        return taxed(100) if item in {"tea", "kite", "owl"} else (STARTED, TOKEN)

def greeting(word):
    return lambda state: word

model = e.OpenAIModel("small", base_url="http://127.0.0.1:1/v1", api_key="key-1", max_concurrency=4,
                      settings={"temperature": 0})
clerk = e.Agent("clerk", model=model, instructions="Be brief.", tools=[price, Shop().stock], replicas=1)
judge = e.Agent("judge", model=model, instructions=greeting("Hello"), output_schema=Answer,
                hooks=e.Hooks(before_run=lambda ctx, message: message.lower()))
servers = [e.MCPTools("http://127.0.0.1:9/mcp", headers={"X-Key": "secret-1"}),
           e.MCPTools(["files"], env={"KEY": "secret-3"})]
scout = e.Agent("scout", model=model, tools=[e.tool(timeout=5)(price), *servers])
team = e.Team("team", model=model, members=[clerk, judge, scout], mode="route")
root = e.Workflow("root", steps=[e.Router(lambda step: "team", [team])])
'''
CHANGES = {
    "instructions": ("Be brief.", "Be kind."),
    "instructions in a closure": ("Hello", "Hi"),
    "model": ("small", "large"),
    "model setting": ('"temperature": 0', '"temperature": 1'),
    "tool removed": ("[price, ", "["),
    "tool description": ("Price an item.", "Quote an item."),
    "tool code": ("taxed(100)", "taxed(200)"),
    "method code": ("return 7", "return 8"),
    "helper code": ("1 + RATE", "1 - RATE"),
    "constant": ("RATE = 0.2", "RATE = 0.3"),
    "schema": ("total: int", "total: float"),
    "hook": ("lower", "upper"),
    "pattern option": ('mode="route"', 'mode="coordinate"'),
    "selector": ('step: "team"', "step: None"),
}
INCIDENTAL = {
    "comment": ("  # one at a time", "\n\n        # in turn"),
    "unused code": ("def greeting", "def unused(): ...\ndef greeting"),
    "key": ("key-1", "key-2"),
    "address": (":1/", ":2/"),
    "rate limit": ("max_concurrency=4", "max_concurrency=2"),
    "hosting": ("replicas=1", "replicas=3"),
    "actor timeout": ("replicas=1", "replicas=1, timeout=9"),
    "tool timeout": ("timeout=5", "timeout=6"),
    "model timeouts and retries": ("max_concurrency=4", "timeout=9, deadline=99, max_retries=1"),
    "model quotas": ("max_concurrency=4", "requests_per_minute=9, tokens_per_minute=900"),
    "model headers": ("max_concurrency=4", 'headers={"X-Team": "a"}'),
    "MCP headers": ("secret-1", "secret-2"),
    "MCP environment": ("secret-3", "secret-4"),
}
_numbers = itertools.count()


@pytest.fixture
def fingerprint_of(tmp_path, monkeypatch):
    def fingerprint_of(source):
        (file := tmp_path / f"app_{next(_numbers)}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(file.stem, file)
        monkeypatch.setitem(sys.modules, file.stem, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return fingerprint(module.root)

    return fingerprint_of


@pytest.mark.parametrize("edit", [*CHANGES, *INCIDENTAL])
def test_only_what_decides_the_answers_counts(fingerprint_of, edit):
    old, new = (CHANGES | INCIDENTAL)[edit]
    assert APP.count(old) == 1
    assert (fingerprint_of(APP.replace(old, new)) != fingerprint_of(APP)) == (edit in CHANGES)


def test_every_process_gives_the_same_fingerprints(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    program = """if True:
        import app
        from support import released
        from elenco.cluster.serving.batch.fingerprint import fingerprint

        patterns = [released.topology(case, released.World(), hooks=case.hooked) for case in released.CASES]
        print(*map(fingerprint, [app.root, *patterns]))
    """
    folders = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": folders},
        )
        for seed in "12"
    )
    assert first == second
