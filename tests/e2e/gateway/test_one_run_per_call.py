"""Real clients, with their default retries, make one run for one call, however that run ends."""

import asyncio
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import openai
import pytest
from support.scripts import broken, saying

import elenco as e
from elenco.actors.client.result import Result
from elenco.actors.protocol import link, wire
from elenco.actors.stores.store import Store
from elenco.cluster.runtime.runtime import InspectableRuntime

JAVASCRIPT = Path(__file__).with_name("javascript")
CLIENTS = "vercel", "langchain", "openai", "python"
CALLS = [name + way for name in CLIENTS for way in ("", " streamed")]
ONE_EACH = dict.fromkeys(CALLS, 1)


@pytest.fixture
def call_with_every_client():
    """Each call's `text` or `error`, by the call's name. That name is also the message that it sends."""
    if not (shutil.which("node") and (JAVASCRIPT / "node_modules").is_dir()):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("The JavaScript clients are not installed. Install Node.js, and run `make javascript-clients`.")

    async def call(http):
        model = http.runtime.directory.root.name
        outcomes = await asyncio.gather(
            from_javascript(http.url, model),
            from_python(http.url, model, "python", stream=False),
            from_python(http.url, model, "python streamed", stream=True),
        )
        return {name: outcome for each in outcomes for name, outcome in each.items()}

    return call


async def from_javascript(url, model):
    node = await asyncio.create_subprocess_exec(
        "node", JAVASCRIPT / "call.js", url, model, stdout=asyncio.subprocess.PIPE
    )
    try:
        return json.loads((await node.communicate())[0])
    finally:
        if node.returncode is None:
            node.kill()


async def from_python(url, model, name, *, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        try:
            messages = [{"role": "user", "content": name}]
            reply = await client.chat.completions.create(model=model, messages=messages, stream=stream)
            if stream:
                return {
                    name: {"text": "".join([each.choices[0].delta.content or "" async for each in reply])}
                }
            return {name: {"text": reply.choices[0].message.content}}
        except openai.APIError as error:
            return {name: {"error": error.message}}


async def runs_of(http):
    return [await (await http.runtime.attach(run.id)).peek() for run in (await http.runtime.runs()).items]


async def assert_one_run_each_named_in_an_error(http, outcomes, words):
    runs = await runs_of(http)
    assert Counter(run.input for run in runs) == ONE_EACH
    for run in runs:
        assert run.run_id in outcomes[run.input]["error"]
        assert words in outcomes[run.input]["error"]


def waiting_actor(tally, gate):
    @e.actor
    async def slow(ctx, message):
        tally.add(ctx.run_id)
        await gate.wait()

    return slow


def outage(http, monkeypatch, *, stored):
    """The store is lost during the first start of each message, after or before it has been sent the run."""
    [client], seen = http.runtime.connections, set()
    send, commit, first_starts = client.send, Store.commit, []

    def send_and_note(request):
        if isinstance(request, wire.Start) and request.run_request.message not in seen:
            seen.add(request.run_request.message)
            first_starts.append(future := send(request))
            if not stored:
                client.unreachable(e.StoreError("the store is away."))
            return future
        return send(request)

    async def commit_and_lose_the_reply(store, *arguments):
        committed = await commit(store, *arguments)
        if committed.records and client._link.in_flight().intersection(first_starts):
            raise e.StoreError("the store is away.")
        return committed

    monkeypatch.setattr(link, "UNREACHABLE_AFTER_SECONDS", 0)
    monkeypatch.setattr(client, "send", send_and_note)
    monkeypatch.setattr(Store, "commit", commit_and_lose_the_reply)


def failing_starts(monkeypatch, *, stored):
    """Like `outage`, for clients that call together. A real outage would also fail the others' waits."""
    start, seen = InspectableRuntime.start, set()

    async def start_or_fail(self, message, **options):
        if message in seen:
            return await start(self, message, **options)
        seen.add(message)
        error = e.StoreError("the store is away.")
        error.run_id = (await start(self, message, **options)).id if stored else None
        raise error

    monkeypatch.setattr(InspectableRuntime, "start", start_or_fail)


@e.actor
async def asks(ctx, message):
    await ctx.pause("colour")


@e.actor
async def stalls(ctx, message):
    await ctx.step("wait", asyncio.Event().wait, timeout=0.01)


@e.actor
async def overspends(ctx, message):
    raise e.LimitReached("the run has used its model calls.")


@pytest.mark.parametrize(
    ("root", "words"),
    [
        (asks, "waits for a person"),
        (broken, "out of order"),
        (stalls, "ended as failed"),
        (overspends, "ended as limit_reached"),
    ],
    ids=["paused", "failed", "timed out", "limit reached"],
)
async def test_a_run_that_does_not_complete(served, call_with_every_client, root, words):
    async with served(root) as http:
        await assert_one_run_each_named_in_an_error(http, await call_with_every_client(http), words)


async def test_a_run_that_is_cancelled(served, call_with_every_client, tally, gate):
    async with served(waiting_actor(tally, gate)) as http:
        calls = asyncio.create_task(call_with_every_client(http))
        await tally.reaches(len(CALLS))
        for run_id in tally.entries:
            await http.post(f"/v1/runs/{run_id}/cancel")
        gate.open()  # so that a second run would end, and be counted
        await assert_one_run_each_named_in_an_error(http, await calls, "ended as cancelled")


async def test_a_gateway_that_stops(served, call_with_every_client, tally, gate):
    async with served(waiting_actor(tally, gate)) as http:
        calls = asyncio.create_task(call_with_every_client(http))
        await tally.reaches(len(CALLS))
        http.gateway.interrupt_waits()
        await assert_one_run_each_named_in_an_error(http, await calls, "this gateway is stopping")


async def test_a_gateway_that_stops_before_the_store_confirms_the_run(
    served, call_with_every_client, tally, monkeypatch
):
    start = InspectableRuntime.start

    async def start_unconfirmed(self, message, **options):
        tally.add((await start(self, message, **options)).id)
        await asyncio.Event().wait()

    monkeypatch.setattr(InspectableRuntime, "start", start_unconfirmed)
    async with served(saying("clerk")) as http:
        calls = asyncio.create_task(call_with_every_client(http))
        await tally.reaches(len(CALLS))
        await http.service.stop()
        await assert_one_run_each_named_in_an_error(http, await calls, "may have started")


async def test_an_outage_while_the_run_works(served, call_with_every_client, tally, gate):
    async with served(waiting_actor(tally, gate)) as http:
        calls = asyncio.create_task(call_with_every_client(http))
        await tally.reaches(len(CALLS))
        await runs_of(http)  # the store has now confirmed every start
        for client in http.runtime.connections:
            client.unreachable(e.StoreError("the store is away."))
        gate.open()
        await assert_one_run_each_named_in_an_error(http, await calls, "cannot reach")


async def test_an_outage_that_hides_whether_the_run_started(served, call_with_every_client, monkeypatch):
    failing_starts(monkeypatch, stored=True)
    async with served(saying("clerk")) as http:
        outcomes = await call_with_every_client(http)
        await assert_one_run_each_named_in_an_error(http, outcomes, "may have started")
        counted = http.gateway.meter.read().numbers["http_requests"]
    assert counted == {("/v1/chat/completions", "503"): len(CALLS)}, "alerts on outages read this"


async def test_a_bug_in_the_gateway_itself(served, call_with_every_client, monkeypatch, caplog):
    monkeypatch.setattr(Result, "output", property(lambda _: 1 / 0))
    async with served(saying("clerk")) as http:
        await assert_one_run_each_named_in_an_error(http, await call_with_every_client(http), "Its log")
    assert "ZeroDivisionError" in caplog.text


async def test_an_outage_that_stored_nothing_is_tried_again(served, call_with_every_client, monkeypatch):
    failing_starts(monkeypatch, stored=False)
    async with served(saying("clerk")) as http:
        assert await call_with_every_client(http) == {name: {"text": f"clerk({name})"} for name in CALLS}
        assert Counter(run.input for run in await runs_of(http)) == ONE_EACH


async def test_under_an_idempotency_key_the_sdk_finds_its_run_after_an_outage(served, monkeypatch):
    async with (
        served(saying("clerk")) as http,
        openai.AsyncOpenAI(base_url=f"{http.url}/v1", api_key="none") as client,
    ):
        outage(http, monkeypatch, stored=True)
        reply = await client.chat.completions.create(
            model="clerk",
            messages=[{"role": "user", "content": "hello"}],
            extra_headers={"Idempotency-Key": "job"},
        )
        assert reply.choices[0].message.content == "clerk(hello)"
        assert [run.run_id for run in await runs_of(http)] == ["job"]


@pytest.mark.parametrize("way", [{}, {"stream": True}], ids=["accepted", "streamed"])
@pytest.mark.parametrize(
    ("stored", "run_id", "status"), [(True, None, 400), (True, "job", 503), (False, None, 503)]
)
async def test_the_runs_route_invites_a_repeat_only_where_that_is_safe(
    served, monkeypatch, way, stored, run_id, status
):
    async with served(saying("clerk")) as http:
        outage(http, monkeypatch, stored=stored)
        response = await http.post("/v1/runs", json={"input": "go", "run_id": run_id, **way})
        assert (response.status_code, "retry-after" in response.headers) == (status, status == 503)
        assert response.headers.get_list("x-run-id") == [run.run_id for run in await runs_of(http)]
