"""What an answer may bring over HTTP, and which pause it reaches."""

import pytest
from support.scripts import calling

import elenco as e

ORDER = 2**70 + 1


def refunding(paid):
    @e.tool(approval=True)
    def refund(order: int, cents: int) -> str:
        paid.append((order, cents))
        return "refunded"

    return e.Agent("billing", model=calling(e.call_tool("refund", order=ORDER, cents=5000)), tools=[refund])


async def answer(http, pause_id, **fields):
    return await http.post("/v1/runs/job/answers", json={"pause_id": pause_id, "approve": True, **fields})


async def outcome(http):
    return await http.read("/v1/runs/job", wait=True)


async def test_a_refused_answer_leaves_the_pause_open_for_an_edit(served):
    async with served(refunding(paid := [])) as http:
        [pause] = (await http.run(run_id="job"))["pauses"]
        assert (pause["takes"], list(pause["schema"]["properties"])) == ("arguments", ["order", "cents"])
        for fields, status, said in [
            ({"value": {"cents": 1000}}, 409, "takes no value"),
            ({"arguments": {"cents": "ten"}}, 409, "not of type 'integer'"),
            ({"arguments": {"cent": 1000}}, 409, "There is no 'cent'"),
            ({"arguments": {"cents": 1000}, "approve": False}, 409, "declined takes no arguments"),
            ({"arguments": [1000]}, 422, "arguments"),
        ]:
            response = await answer(http, pause["id"], **fields)
            assert response.status_code == status and said in response.json()["error"]["message"]
            assert (await outcome(http))["pauses"] == [pause]
        for cents, status in [(1000, 200), (1000, 200), (1, 409)]:
            assert (await answer(http, pause["id"], arguments={"cents": cents})).status_code == status
        await outcome(http)
    assert paid == [(ORDER, 1000)]


async def test_an_id_names_one_runs_pause_and_a_position_names_any_runs(served):
    async with served(refunding(paid := [])) as http:
        [other], [own] = [(await http.run(run_id=name))["pauses"] for name in ("other", "job")]
        assert (await answer(http, other["id"])).status_code == 404
        assert (await outcome(http))["pauses"] == [own]
        await answer(http, other["position"])
        await outcome(http)
    assert paid == [(ORDER, 5000)]


@pytest.mark.parametrize(("approve", "status"), [(True, "completed"), (False, "failed")])
async def test_a_run_whose_code_changed_is_replayed_or_failed(served, approve, status):
    code = {"step": "first"}

    @e.actor
    async def clerk(ctx, message):
        await ctx.step(code["step"], str)
        await ctx.pause("sure")

    async with served(clerk) as http:
        [pause] = (await http.run(run_id="job"))["pauses"]
        code["step"] = "renamed"
        await answer(http, pause["id"])
        [parked] = (await outcome(http))["pauses"]
        assert (parked["kind"], parked["takes"]) == ("replay_error", "nothing")
        code["step"] = "first"
        await answer(http, parked["id"], approve=approve)
        run = await outcome(http)
    assert (run["status"], run["error"] and run["error"]["type"]) == (
        status,
        None if approve else "ReplayError",
    )
