"""A batch says what it ran and spent itself, and does not pass old answers off as new ones."""

import json
import signal
import stat
from contextlib import asynccontextmanager

import pytest
from e2e.cli.cli_process import Shell
from support.gates import until

APP = """
    import asyncio
    from pathlib import Path

    async def look(ctx: e.Context, order: str) -> str:
        Path(order).touch()
        while order == "held" and not Path("gate").exists():
            await asyncio.sleep(0.01)
        if order == "pause":
            await ctx.pause("sure")
        return order

    def answer(prompt):
        if prompt.user == "broken" and prompt.messages[0].content == "old":
            raise ValueError("broken")
        return prompt.messages[0].content

    class Priced(e.ScriptedModel):
        async def reply(self, prompt, attempt):
            attempt.ctx.spend(nanocost=100_000_000)
            return await super().reply(prompt, attempt)

    model = Priced(lambda prompt: e.call_tool("look", order=prompt.user), answer)
    root = e.Agent("root", model=model, instructions="old", tools=[look])
"""
COMMAND = ("batch", "app.py:root", "in.csv", "--engine", "inline", "--concurrency", "1")


class Batch(Shell):
    def rows(self, *rows, header="input"):
        (self.folder / "in.csv").write_text("\n".join([header, *rows]))

    def change_instructions(self):
        self.write(APP.replace('instructions="old"', 'instructions="newer"'))

    def run(self, *options, output="out.jsonl"):
        return self.elenco(*COMMAND, "-o", output, *options)

    def summary(self, *options, **where):
        return json.loads(self.run("--json", *options, **where).stdout)

    def lines(self):
        return [json.loads(line) for line in (self.folder / "out.jsonl").read_text().splitlines()]

    def column(self, name):
        return [line[name] for line in self.lines()]

    @asynccontextmanager
    async def interrupted(self):
        """Yields while the row "held" is at work. What it yields is then filled with the summary."""
        with self.start(*COMMAND, "-o", "out.jsonl", "--json", umask=0) as process:
            try:
                await until((self.folder / "held").exists)
                yield (summary := {})
                process.send_signal(signal.SIGINT)
                summary.update(json.loads(process.communicate(timeout=60)[0]))
            finally:
                process.kill()
        (self.folder / "gate").touch()


@pytest.fixture
def batch(tmp_path):
    (batch := Batch(tmp_path)).write(APP)
    return batch


def work(summary):
    """The rows run and their cost, then the rows reused and what earlier commands spent."""
    return summary["ran"], summary["usage"]["cost"], summary["reused"], summary["reused_usage"]["cost"]


def test_a_paused_row_is_paid_for_once(batch):
    batch.rows("a", "pause")
    assert work(batch.summary()) == (2, 0.3, 0, 0)
    again = batch.summary()
    assert (work(again), again["added"]) == ((0, 0, 2, 0.3), 0)
    assert "Ran nothing, and spent nothing." in batch.run().stdout
    paused = batch.lines()[1]
    store = ("--store", "sqlite:///.elenco/root.db")
    batch.elenco("answer", paused["run_id"], paused["pauses"][0]["id"], *store, "--approve")
    assert work(batch.summary()) == (1, 0.1, 1, 0.3)


def test_a_result_that_is_read_from_the_store_costs_nothing(batch):
    batch.rows("a", "b")
    batch.run()
    (batch.folder / "out.jsonl").write_text(json.dumps(batch.lines()[0]))
    batch.rows("a", "b", "c")
    summary = batch.summary()
    assert (work(summary), summary["added"]) == ((1, 0.2, 2, 0.4), 2)
    assert batch.column("app") == [summary["app"]] * 3


async def test_each_command_reports_its_own_share_of_an_interrupted_run(batch):
    batch.rows("a", "held")
    async with batch.interrupted() as first:
        pass
    assert work(first) == (1, 0.3, 0, 0)
    assert work(batch.summary()) == (1, 0.1, 1, 0.3)


def test_a_changed_app_is_refused_until_the_user_chooses(batch):
    batch.rows("a")
    batch.run()
    before = batch.lines()
    batch.change_instructions()
    for options in ((), ("--retry-failed",)):
        done = batch.run(*options)
        assert (done.returncode, done.stdout, batch.lines()) == (2, "", before)
        assert "--keep-old-answers" in done.stderr
    report = batch.run("--keep-old-answers").stdout
    assert "Ran nothing" in report and "Another version of the app gave 1 of those." in report
    batch.rows("a", "b")
    summary = batch.summary("--keep-old-answers")
    assert (summary["ran"], summary["reused_from_other_app"]) == (1, 1)
    assert batch.column("output") == ["old", "newer"]
    assert batch.column("app") == [before[0]["app"], summary["app"]]
    assert work(batch.summary(output="new.jsonl")) == (2, 0.4, 0, 0)


def test_failed_rows_are_retried_with_the_mended_app(batch):
    batch.rows("a", "broken")
    assert batch.run().returncode == 1
    batch.change_instructions()
    done = batch.run("--retry-failed")
    assert (done.returncode, batch.column("output")) == (0, ["old", "newer"])
    assert "Another version of the app gave 1 of those." in done.stdout


async def test_a_run_that_another_app_began_is_not_passed_off_as_new(batch):
    batch.rows("held")
    async with batch.interrupted():
        pass
    batch.change_instructions()
    assert (batch.run().returncode, batch.lines()) == (2, [])
    assert (batch.run("--keep-old-answers").returncode, batch.column("app")) == (0, ["mixed"])
    assert not list(batch.folder.glob(".out*"))


def test_an_app_that_could_not_start_may_be_mended(batch):
    batch.rows("a")
    batch.write(APP.replace("model=model", 'model="openai:gpt-5-mini"'))
    assert "has no key" in batch.run().stderr
    batch.write(APP)
    assert (batch.run().returncode, batch.column("output")) == (0, ["old"])


def test_lines_that_name_no_app_are_kept_and_reported(batch):
    batch.rows("a")
    batch.run()
    [line] = batch.lines()
    del line["app"]
    (batch.folder / "out.jsonl").write_text(json.dumps(line))
    batch.rows("a", "b")
    done = batch.run()
    assert (done.returncode, batch.lines()[0]) == (0, line)
    assert "It is not known which version of the app gave 1 of those." in done.stdout


def test_a_new_job_says_that_it_continues_old_sessions(batch):
    batch.rows("a,ana", header="input,session_id")
    assert batch.summary()["continued_sessions"] == 0
    batch.rows("a,ana", "b,ana", header="input,session_id")
    assert batch.summary()["continued_sessions"] == 0
    done = batch.run("--json", output="new.jsonl")
    assert json.loads(done.stdout)["continued_sessions"] == 1
    assert "line 2: session 'ana' has turns from before this job" in done.stderr


async def test_other_users_cannot_read_the_files_of_a_job(batch):
    batch.rows("held")
    async with batch.interrupted():
        modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in batch.folder.glob("*out.jsonl*")}
    assert modes == {"out.jsonl": 0o600, ".out.jsonl.elenco-job": 0o600}
