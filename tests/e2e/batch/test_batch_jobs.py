import asyncio
import json
import shutil
from unittest.mock import Mock

import pytest

import elenco as e
from elenco.cluster.serving.batch.job import open_job
from elenco.cluster.serving.batch.runner import Runner, Watcher


class Desk:
    """A job's files, and an actor that notes each piece of work that it really does."""

    def __init__(self, folder, inline):
        self.inputs, self.output, self.inline = folder / "in.jsonl", folder / "out.jsonl", inline
        self.done, self.broken, self.at_work, self.most = [], True, 0, 0

        async def work(message):
            self.at_work += 1
            self.most = max(self.most, self.at_work)
            await asyncio.sleep(0.05 * ("slow" in message))
            self.at_work -= 1
            self.done.append(message)
            if "fail" in message and self.broken:
                raise ValueError("broken")

        @e.actor
        async def desk(ctx, message):
            if "pause" in message:
                await ctx.pause("sure")
            await ctx.step("work", work, message)
            return f"{message} #{len(ctx.history)}"

        self.actor = desk

    def write(self, *rows):
        self.inputs.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def open(self, **options):
        return open_job(self.inputs, self.output, self.actor, **options)

    async def run(self, concurrency=4, retry_failed=False, **options):
        self.watcher = Mock(Watcher)
        with self.open(retry_failed=retry_failed) as job:
            async with self.inline(self.actor, **options) as rt:
                await Runner(job, rt, self.watcher).run(concurrency)
            job.sort_output()
            return +job.index.statuses()

    def column(self, name):
        return [json.loads(line)[name] for line in self.output.read_text().splitlines()]

    def refuses(self, message):
        before = self.output.read_bytes()
        with pytest.raises(e.DefinitionError, match=message), self.open():
            pass
        assert self.output.read_bytes() == before


@pytest.fixture
def desk(tmp_path, inline):
    return Desk(tmp_path, inline)


def turn(message, session="ana", **fields):
    return {"input": message, "session_id": session, **fields}


async def test_each_row_gets_a_line_in_the_order_of_the_input(desk):
    desk.write("slow", {"id": 7, "input": "same"}, 5, "same", "same", "a\u2028\x9b")
    assert await desk.run() == {"completed": 5, "bad": 1}
    assert desk.column("output") == ["slow #0", "same #0", "same #0", "same #0", "a\u2028\x9b #0"]
    assert (desk.column("line"), desk.column("id")[:2]) == ([1, 2, 4, 5, 6], [None, 7])
    assert len(set(desk.column("run_id"))) == len(desk.done) == 5
    assert not list(desk.output.parent.glob(".out*"))


async def test_an_output_that_is_cut_anywhere_is_finished_from_the_store(desk):
    desk.write("a", "é", "a")
    await desk.run()
    whole = desk.output.read_bytes()
    end = whole.index(b"\n")
    for cut in (end, end + 1, end + 4, whole.index("é".encode()) + 1, len(whole) - 2):
        desk.output.write_bytes(whole[:cut])
        await desk.run()
        assert desk.output.read_bytes() == whole
    assert len(desk.done) == 3


async def test_a_job_that_ended_before_its_first_whole_line_repeats_nothing(desk):
    desk.write("a")
    with desk.open() as job:
        async with desk.inline(desk.actor) as rt:
            await rt.run("a", run_id=str(job.run_id(next(next(job.index.lanes())))))
    desk.output.write_text('{"li')
    assert (await desk.run(), desk.done) == ({"completed": 1}, ["a"])


@pytest.mark.parametrize("clear", [lambda file: file.unlink(), lambda file: file.write_text("")])
async def test_without_its_output_a_job_starts_afresh(desk, clear):
    desk.write("a")
    await desk.run()
    clear(desk.output)
    await desk.run()
    assert desk.done == ["a", "a"]


async def test_without_its_store_a_job_keeps_its_lines_and_warns(desk, tmp_path):
    desk.write("a")
    await desk.run()
    desk.write("a", "b")
    await desk.run()
    desk.watcher.store_is_new.assert_not_called()
    shutil.rmtree(tmp_path / "store")
    desk.write("a", "b", "c")
    await desk.run()
    desk.watcher.store_is_new.assert_called_once()
    assert desk.done == desk.column("input") == ["a", "b", "c"]


async def test_rows_may_be_added_moved_and_mended_between_tries(desk):
    desk.write("a", "fail", 5, "b")
    await desk.run(1)
    desk.write("new", "b", "mended", "5", {"input": "a", "note": "unread"}, "a")
    assert await desk.run(1) == {"completed": 6}
    assert desk.done[3:] == ["new", "mended", "5", "a"]
    assert desk.column("input") == ["new", "b", "mended", "5", "a", "a"]
    assert desk.column("line") == [1, 2, 3, 4, 5, 6]


async def test_an_answer_is_not_dropped_with_its_row(desk):
    desk.write("a", "b", "c")
    await desk.run()
    desk.write("a", "edited", "c")
    desk.refuses("out.jsonl, line 2: .* answers no row of .*in.jsonl")
    first, _, last = desk.output.read_text().splitlines(keepends=True)
    desk.output.write_text(first + last)
    await desk.run()
    assert desk.column("input") == ["a", "edited", "c"]


async def test_the_output_of_another_input_actor_or_job_is_refused(desk):
    desk.write("fail")
    await desk.run()
    line = desk.output.read_text()
    desk.write("other")
    desk.refuses("belongs to another input")
    desk.output.write_text(line.replace('"actor": "desk"', '"actor": "shop"'))
    desk.refuses("from 'shop', not 'desk'")
    desk.output.write_text(line + line.replace(json.loads(line)["run_id"][:18], "batch-000000000000"))
    desk.refuses("line 2: this is from another job")


@pytest.mark.parametrize("content", [b"notes\n", b'{"line": 1}', b"{", b"\0\0", b"\xff\n"])
def test_an_unrelated_file_is_left_alone(desk, content):
    desk.write("a")
    desk.output.write_bytes(content)
    desk.refuses("line 1: `elenco batch` did not write this")


def test_the_output_is_not_the_input_or_another_format(desk):
    desk.write("a")
    desk.output.symlink_to(desk.inputs)
    desk.refuses("it is the input file too")
    desk.output = desk.output.with_suffix(".csv")
    desk.output.touch()
    desk.refuses("JSON Lines, not .csv")


def test_one_command_writes_an_output_at_a_time(desk):
    desk.write("a")
    with desk.open(), pytest.raises(e.ElencoError, match="another `elenco batch`"), desk.open():
        pass


def test_an_output_that_goes_missing_is_not_reported_as_written(desk):
    desk.write("a")
    with desk.open() as job, pytest.raises(e.ElencoError, match="moved, deleted or replaced"):
        desk.output.unlink()
        job.sort_output()


async def test_failed_rows_run_again_only_when_asked(desk):
    desk.write("fail", "a")
    assert await desk.run(1) == await desk.run() == {"completed": 1, "failed": 1}
    assert "broken" in desk.column("error")[0]["message"]
    desk.broken = False
    desk.output.chmod(0o640)
    assert await desk.run(retry_failed=True) == {"completed": 2}
    assert (desk.done, desk.column("output")) == (["fail", "a", "fail"], ["fail #0", "a #0"])
    assert desk.output.stat().st_mode & 0o777 == 0o640


async def test_a_session_runs_in_order_beside_others(desk):
    desk.write(turn("slow 1"), turn("2"), turn("3"), turn("slow", "bo"))
    await desk.run(2)
    assert (desk.column("output"), desk.most) == (["slow 1 #0", "2 #1", "3 #2", "slow #0"], 2)


def test_sessions_that_look_alike_are_found(desk):
    desk.write(*(turn("a", each) for each in ("zoé", "bo", "Zoé", "zoé", "Zoé", "zoe\u0301", "bo.")), "b")
    with desk.open() as job:
        assert list(job.index.similar_sessions()) == [
            (3, "Zoé", "zoé"),
            (6, "zoe\u0301", "zoé"),
            (7, "bo.", "bo"),
        ]


async def test_another_users_session_is_a_bad_row(desk):
    desk.write(turn("a", user_id="ana"), turn("b", user_id="bo"), turn("c"))
    assert await desk.run() == {"completed": 2, "bad": 1}
    assert desk.watcher.refused.call_args.args[0].line == 2


async def test_a_pause_holds_its_session_until_it_is_answered(desk):
    desk.write(turn("pause"), turn("next"), turn("last"), "other")
    assert await desk.run() == await desk.run() == {"paused": 1, "waiting": 2, "completed": 1}
    run_id, [pause] = desk.column("run_id")[0], desk.column("pauses")[0]
    assert desk.watcher.held.call_args.args[1:] == (run_id, 2)
    async with desk.inline(desk.actor) as rt:
        await (await rt.attach(run_id)).answer(pause["id"])
    assert await desk.run() == {"completed": 4}
    assert desk.column("output") == ["pause #0", "next #1", "last #2", "other #0"]


@pytest.mark.parametrize(("options", "most"), [({}, 3), ({"max_runs": 2}, 2)])
async def test_no_more_rows_run_than_the_job_and_the_runtime_allow(desk, options, most):
    desk.write(*["slow"] * 7)
    assert (await desk.run(3, **options), desk.most) == ({"completed": 7}, most)
