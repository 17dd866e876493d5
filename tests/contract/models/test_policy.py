"""Retries, deadlines, fallbacks and costs, which are the same for every provider."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from support.scripts import broadcasting
from support.server import completion, delta, events, refusal

import elenco as e


class Flaky(e.Model):
    """A provider of the user's own."""

    def __init__(self, *failures, **options):
        super().__init__("flaky", **options)
        self.failures = list(failures)

    async def reply(self, prompt, attempt):
        attempt.write("Hello")
        attempt.spend(input_tokens=10, output_tokens=1)
        if self.failures:
            raise self.failures.pop()
        return e.Message("assistant", "Hello")


async def test_a_provider_of_ones_own_gets_the_whole_policy(ask):
    model = Flaky(e.ModelUnavailable("is busy.", retry_after=0), prices=e.Prices(input=1e5, output=0))
    result, heard = await ask(model, stream=True)
    assert [event.type for event in heard if "text" in event.type] == [
        "text_delta",
        "text_reset",
        "text_delta",
    ]
    assert (result.output, result.usage) == ("Hello", e.Usage(1, 20, 2, cost=2.0))


async def test_an_error_inside_a_stream_is_retried(server, ask):
    model = server.model(events(delta(content="Ha"), {"error": {"message": "Oops"}}), completion("ok"))
    assert (await ask(model, stream=True))[0].output == "ok"


async def test_fallbacks_are_tried_in_order_and_the_reply_names_its_model(server, ask):
    spare = Flaky(e.ModelError("is gone."), fallbacks=[e.ScriptedModel("saved", name="last")])
    result, heard = await ask(server.model(lambda _: refusal(503, "Down"), max_retries=1, fallbacks=[spare]))
    assert (result.output, len(server.bodies)) == ("saved", 2)
    assert [event.data.model for event in heard if event.type == "model_finished"] == ["last"]


async def test_each_attempt_is_charged_at_the_prices_of_its_own_model(ask):
    spare = Flaky(prices=e.Prices(input=1e5, output=0))
    first = Flaky(e.ModelError("is gone."), prices=e.Prices(input=1e6, output=0), fallbacks=[spare])
    assert (await ask(first))[0].usage.cost == 10 + 1


async def test_when_all_fail_the_error_tells_of_each(server, ask):
    result, _ = await ask(
        server.model(refusal(404, "No model."), fallbacks=[Flaky(e.ModelError("is gone."))])
    )
    assert "answered 404" in str(result.error) and str(result.error).endswith("Then model 'flaky' is gone.")


async def test_a_deadline_covers_all_attempts(ask):
    class Silent(e.Model):
        async def reply(self, prompt, attempt):
            attempt.spend(input_tokens=1)
            await asyncio.Event().wait()

    result, _ = await ask(Silent("m", timeout=0.2, deadline=0.6, max_retries=4))
    assert "deadline=" in str(result.error) and result.usage.input_tokens <= 2


async def test_a_lost_connection_in_a_provider_of_ones_own_is_retried(ask):
    assert (await ask(Flaky(ConnectionResetError())))[0].output == "Hello"


@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource"])
async def test_an_aborted_reply_is_no_answer(server, ask, reason):
    model = server.model(events(delta(reason, content="The total is 12"), "[DONE]"), completion("120"))
    assert (await ask(model, stream=True))[0].output == "120"


async def test_a_finished_stream_need_not_close(ask):
    async def hold(request):
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await response.write(events(delta("stop", content="ok"), "[DONE]").body)
        await asyncio.Event().wait()

    async with RawTestServer(hold) as server:
        model = e.OpenAIModel("m", base_url=str(server.make_url("/v1")), max_retries=0, timeout=30)
        assert (await ask(model, stream=True))[0].output == "ok"


async def test_a_server_that_counts_nothing_does_not_lift_a_limit(server, ask):
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    model = server.model(lambda _: events(delta("stop", tool_calls=[call])))
    result, _ = await ask(model, stream=True, limits=e.Limits(tokens=5))
    assert (result.status, len(server.bodies)) == ("limit_reached", 1)


@pytest.mark.parametrize(
    ("wait", "options", "fact"),
    [
        ("3600", {}, "a wait of 3600 s"),
        ("Fri, 01 Jan 2100 00:00:00 GMT", {}, "a wait of"),
        ("30", {"deadline": 20}, "no time to retry"),
    ],
)
async def test_a_wait_that_is_too_long_is_not_begun(server, ask, wait, options, fact):
    result, _ = await ask(server.model(refusal(429, "Slow down.", **{"Retry-After": wait}), **options))
    assert isinstance(result.error, e.ModelUnavailable) and fact in str(result.error)


async def test_usage_and_cost_sum_over_the_tree(server, runtime):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    model = server.model(
        lambda _: completion("ok", usage=usage), prices=e.Prices(input=2, cached_input=1, output=8)
    )
    team = e.Team(
        "t", model=broadcasting(), members=[e.Agent(n, model=model) for n in "abc"], mode="broadcast"
    )
    async with runtime(team) as rt:
        result = await rt.run("go")
    assert (result.usage.cached_tokens, result.usage.cost) == (400 * len(server.bodies), 0.0072)
    assert [node.usage.cost for node in result.tree.walk() if node.name == "a"] == [0.0024]


async def test_a_cost_limit_stops_the_run(ask):
    prices = e.Prices(input=0, output=1e6)
    result, _ = await ask(e.ScriptedModel(e.call_tool("add", a=1), prices=prices), limits=e.Limits(cost=2.5))
    assert (result.status, result.usage.cost) == ("limit_reached", 3)


async def test_a_cost_limit_needs_prices(ask):
    result, _ = await ask(e.ScriptedModel("hi"), limits=e.Limits(cost=1))
    assert "has no prices" in str(result.error) and result.usage.input_tokens == 0
