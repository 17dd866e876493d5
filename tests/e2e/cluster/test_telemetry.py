"""Traces, through OpenTelemetry's own exporter to a receiver on loopback, and logs."""

import asyncio
import json
import logging
import os
import re
import signal
from collections import Counter

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import gateways
from support.gates import until
from support.scripts import broken, desk, saying

import elenco as e
from elenco.cluster.runtime.telemetry import logs

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CALLER = f"00-{TRACE}-{PARENT}-01"


class Receiver:
    def __init__(self):
        self.spans, self.bodies, self.headers = [], b"", []

    async def take(self, request):
        self.bodies += (body := await request.read())
        self.headers.append(request.headers)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.service = attributes(resource.resource)["service.name"]
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response()

    def named(self, name):
        [span] = [span for span in self.spans if span.name == name]
        return span

    def edges(self):
        names = {span.span_id: span.name for span in self.spans}
        return Counter(
            (names.get(span.parent_span_id, span.parent_span_id.hex()), span.name) for span in self.spans
        )


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture
async def collector(monkeypatch):
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/v1/traces", receiver.take)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{runner.addresses[0][1]}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop")
    yield receiver
    await runner.cleanup()


async def test_a_run_is_one_trace_under_its_caller_across_hosts_a_crash_and_a_pause(on_ray, collector, tally):
    async def lookup(ctx: e.Context, order_id: str) -> str:
        tally.add(ctx.traceparent)
        if len(tally.entries) == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        await ctx.pause("go_on")
        return f"{order_id} shipped"

    async with on_ray(desk(lookup), traces=True) as rt:
        run = await rt.start("confidential", session_id="ana", traceparent=CALLER)
        await run.answer((await run.result()).pauses[0].id)
        assert (await run.result()).status == "completed"
    model = "chat scripted"
    assert collector.edges() == {
        (PARENT, "invoke_agent desk"): 1,
        ("invoke_agent desk", model): 2,
        ("invoke_agent desk", "execute_tool delegate_task_to_member"): 1,
        ("execute_tool delegate_task_to_member", "invoke_agent orders"): 1,
        ("invoke_agent orders", model): 2,
        ("invoke_agent orders", "execute_tool lookup"): 1,
        ("execute_tool lookup", "pause go_on"): 1,
    }
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert tally.entries == [f"00-{TRACE}-{collector.named('execute_tool lookup').span_id.hex()}-01"] * 3
    orders = collector.named("invoke_agent orders")
    expected = {"gen_ai.agent.name": "orders", "gen_ai.conversation.id": "ana", "elenco.path": "desk/orders"}
    assert attributes(orders).items() >= expected.items()
    assert [event.name for event in orders.events] == ["elenco.recovery"]
    assert (collector.service, collector.headers[0]["x-team"]) == ("elenco", "shop")
    assert b"confidential" not in collector.bodies


@pytest.mark.parametrize("content", [False, True])
async def test_messages_and_errors_are_quoted_only_when_asked_for(inline, collector, content):
    async with inline(
        e.Workflow("flow", steps=[saying("clerk"), broken]), traces=True, trace_content=content
    ) as rt:
        usage = (await rt.run("confidential", traceparent="nonsense")).usage
    root, chat = collector.named("invoke_workflow flow"), attributes(collector.named("chat scripted"))
    assert (root.parent_span_id, root.status.code, attributes(root)["error.type"]) == (b"", 2, "ActorError")
    assert chat["gen_ai.usage.input_tokens"] == usage.input_tokens
    assert [word in collector.bodies for word in (b"confidential", b"out of order")] == [content] * 2
    if content:
        assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["content"] == "clerk(confidential)"


async def test_a_fallbacks_answer_is_traced_under_its_name_and_without_its_reasoning(inline, collector):
    spare = e.ScriptedModel("<think>A draft.</think>Saved.", name="spare")
    silent = e.ScriptedModel("", name="first", fallbacks=[spare])
    async with inline(e.Agent("clerk", model=silent), traces=True, trace_content=True) as rt:
        await rt.run("go")
    chat = attributes(collector.named("chat spare"))
    assert (chat["gen_ai.request.model"], chat["gen_ai.response.model"]) == ("spare", "spare")
    assert b"Saved." in collector.bodies and b"A draft" not in collector.bodies


async def test_a_cancelled_run_ends_all_its_spans_and_an_unsampled_one_has_none(
    inline, collector, tally, gate
):
    async def lookup(order_id: str) -> None:
        tally.add(order_id)
        await gate.wait()

    async with inline(desk(lookup), traces=True) as rt:
        runs = [await rt.start("a"), await rt.start("b", traceparent=f"00-{TRACE}-{PARENT}-00")]
        await tally.reaches(2)
        await asyncio.gather(*(run.cancel() for run in runs))
    assert len(collector.spans) == 6 and len({span.trace_id for span in collector.spans}) == 1
    assert attributes(collector.named("execute_tool lookup"))["error.type"] == "Cancelled"


async def test_a_gateway_passes_the_header_on_and_its_logs_say_whose_they_are(collector, tmp_path, cluster):
    (tmp_path / "logging_app.py").write_text(
        "import logging, elenco as e\n"
        "def note(text: str): logging.getLogger('shop').info('noted')\n"
        "clerk = e.Agent('clerk', model=e.ScriptedModel(e.call_tool('note', text='x'), 'ok'), tools=[note])\n"
    )
    options = "--traces", "--log-format", "json", "--address", cluster.address
    try:
        async with gateways.command(
            tmp_path, "logging_app.py:clerk", *options, key="sesame", ELENCO_API_KEYS="acme:sesame"
        ) as http:
            body = {"input": "hi", "run_id": "job", "session_id": "ana", "wait": True}
            await http.post("/v1/runs", json=body, headers={"traceparent": CALLER})
            await until(lambda: "noted" in http.log() and "completed" in http.log())
    finally:
        from elenco.cluster.runtime.engines.ray import deployments

        await deployments.retire("clerk", 1)
    lines = {line["logger"]: line for line in map(json.loads, re.findall(r"^\{.*", http.log(), re.MULTILINE))}
    whose = {"tenant": "acme", "run": "job", "session": "ana", "path": "clerk"}
    assert lines["shop"].items() >= whose.items() and lines["elenco.runs"].items() >= whose.items()
    assert "sesame" not in http.log()
    assert collector.edges()[PARENT, "invoke_agent clerk"] == 1


async def test_records_are_labelled_in_a_run_only_and_text_cannot_pass_for_a_record(inline, caplog):
    def lookup(order_id: str) -> None:
        logging.getLogger("shop").warning("looking for %s", order_id)

    async with inline(desk(lookup)) as rt:
        await rt.run("x\n2030 ERROR forged\x1b[2J", run_id='a "b"', session_id="ana")
        logging.getLogger("shop").warning("outside")
    inside, outside = (logs._Text().format(record).partition(" ")[2] for record in caplog.records)
    head = r'WARNING shop run="a \"b\"" session="ana" path="desk/orders"'
    assert inside == f"{head}: looking for x\n    2030 ERROR forged\\x1b[2J"
    assert outside == "WARNING shop: outside"
