"""Keys, tenants, other sites, and bodies past their bounds."""

import pytest
from support.gateways import Caller
from support.scripts import saying

import elenco as e
from elenco.cluster.serving.gateway.auth import Authenticator

JSON = {"Content-Type": "application/json"}


@e.actor
async def counter(ctx, message):
    counts = [await state.incr("n") for state in (ctx.state, ctx.user_state, ctx.app_state)]
    if message == "pause":
        await ctx.pause("go_on")
    return [ctx.tenant, ctx.run_id, ctx.session_id, ctx.user_id, *counts]


async def test_every_route_but_the_probes_and_pages_needs_a_key(served):
    async with served(saying("clerk"), keys="sesame") as http:
        spec = await http.read("/openapi.json")
        for path, operations in spec["paths"].items():
            for method, operation in operations.items():
                for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Basic sesame"}):
                    status = (await http.request(method, path, headers=headers)).status_code
                    expected = (200, False) if path in ("/healthz", "/readyz") else (401, True)
                    assert (status, "security" in operation) == expected, path
        assert (await http.get("/%761/runs")).status_code == 404
        assert "https://" not in (await http.get("/docs")).text
        assert (
            await http.get("/v1/runs", headers={"Authorization": "bearer sesame", "Host": "a.example"})
        ).is_success


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_tenants_use_the_same_ids_and_share_nothing(served, store):
    async with served(counter, keys="k0, a:k1,a.b:k2 ,a:k3,", state_shards=2) as http:
        async with Caller(http.url, "k0") as plain, Caller(http.url, "k1") as a, Caller(http.url, "k2") as b:
            for name, caller in ((None, plain), ("a", a), ("a.b", b)):
                run = await caller.run(run_id="r", session_id="s", user_id="u")
                assert run["output"] == [name, "r", "s", "u", 1, 1, 1]
            [pause] = (await a.run("pause", run_id="mine", session_id="private", user_id="u"))["pauses"]
            for other in (plain, b):
                assert [each["id"] for each in (await other.read("/v1/runs"))["items"]] == ["r"]
                assert [each["id"] for each in (await other.read("/v1/sessions"))["items"]] == ["s"]
                assert (await other.read("/v1/runs", session_id="private"))["items"] == []
                tries = [
                    await other.get("/v1/runs/mine"),
                    await other.get("/v1/runs/mine/events"),
                    await other.post("/v1/runs/mine/cancel"),
                    await other.post(
                        "/v1/runs/mine/answers", json={"pause_id": pause["id"], "approve": True}
                    ),
                    await other.get("/v1/sessions/private"),
                    await other.delete("/v1/sessions/private"),
                ]
                assert {each.status_code for each in tries} == {404}
                assert (await other.get("/v1/runs/%1Fa%1Fmine")).status_code == 422
            assert (
                (await b.get("/v1/runs/mine")).json()["error"]["message"].startswith("there is no run 'mine'")
            )
            await b.delete("/v1/sessions/s")
            assert (await a.read("/v1/sessions/s"))["state"] == {"n": 1}
            first = await a.read("/v1/sessions", limit=1)
            assert [each["id"] for each in (await a.read("/v1/sessions", after=first["next"]))["items"]] == [
                "s"
            ]
            assert [(await each.get("/metrics")).status_code for each in (plain, a)] == [200, 403]
            assert (await a.get("/v1/actors")).status_code == 403
        async with Caller(http.url, "k3") as again:
            assert (await again.read("/v1/runs/mine"))["status"] == "paused"
        rt = http.runtime
        assert [await each.app_state() for each in (rt, rt.tenant("a"))] == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "http://["}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "[::1]:9"}, 200),
    ],
)
async def test_without_keys_only_this_machines_programs_and_our_own_page_get_in(
    served, gate, headers, status
):
    async with served(e.Workflow("flow", steps=[e.Step("wait", lambda _: None, approval=True)])) as http:
        response = await http.post("/v1/runs", content=b'{"input": 1, "wait": true}', headers=JSON | headers)
        assert response.status_code == status
        assert len((await http.read("/v1/runs"))["items"]) == (status < 400)


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "192.0.2.1", "localhost.example"])
def test_any_other_address_needs_keys_or_the_flag(host):
    with pytest.raises(e.DefinitionError, match=r"ELENCO_API_KEYS.*--allow-anonymous"):
        Authenticator.of(" , ", host)
    assert Authenticator.of("", host, allow_anonymous=True).tenant({"host": "anything.example"}) == ""


@pytest.mark.parametrize(
    "keys", ["ok,a b:secret", "ok,:secret", "ok,a:b:secret", "ok,secret:", "a:secret,b:secret", 'ok,"secret"']
)
def test_a_bad_list_of_keys_is_refused_without_quoting_one(keys):
    with pytest.raises(e.DefinitionError, match="ELENCO_API_KEYS: entry 2") as caught:
        Authenticator.of(keys, "127.0.0.1")
    assert "secret" not in str(caught.value)


def nested(depth):
    return b'{"input": %s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (nested(64), 202, "running"),
        (nested(65), 422, "more than 64 deep"),
        (nested(40_000), 422, "more than 64 deep"),
        (b'{"input": "%s"}' % (b"x" * 100_000), 413, "over 100,000 bytes"),
        (b'\xef\xbb\xbf{"input": 1}', 202, "running"),
        (b'{"input": "\xff"}', 422, "UTF-8"),
        (b'{"input": NaN}', 422, "column"),
        (b'{"input": 1, "limits": {"tokens": -1}}', 422, "body.limits.tokens"),
        (b'{"input": 1, "run_id": "a\\u0000"}', 422, "run_id must be"),
        (b"", 422, "required"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_body_past_its_bounds_is_refused_with_the_reason(served, gate, body, status, words):
    @e.actor
    async def waits(ctx, message):
        await ctx.step("wait", gate.wait)

    async def pieces():
        yield body

    async with served(waits, bounds={"max_body": 100_000}) as http:
        for content in (body, pieces()):
            response = await http.post("/v1/runs", content=content, headers=JSON)
            assert (response.status_code, words in response.text) == (status, True), response.text
