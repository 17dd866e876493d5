"""The topology as a model, for the official SDK."""

import asyncio

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion
from pydantic import BaseModel
from support.scripts import calling, delegating_to, echoing, saying
from support.server import completion

import elenco as e
from elenco.actors.client.events import Event
from elenco.cluster.serving.gateway.chat import AppendOnlyText

HELLO = [{"role": "user", "content": "hello"}]


def sdk(http, key="none"):
    return openai.AsyncOpenAI(base_url=f"{http.url}/v1", api_key=key)


async def test_the_sdk_lists_the_topology_and_gets_its_answer_with_usage(served, server):
    server.model(lambda _: completion("It has shipped."))
    async with served(e.Agent("desk", model=e.OpenAIModel("m", base_url=server.url)), keys="k") as http:
        async with sdk(http, "k") as client:
            assert [model.id async for model in client.models.list()] == ["desk"]
            raw = await client.chat.completions.with_raw_response.create(
                model="desk", messages=HELLO, temperature=0
            )
            with pytest.raises(openai.NotFoundError, match="Ask for 'desk'"):
                await client.chat.completions.create(model="gpt", messages=HELLO)
            with pytest.raises(openai.AuthenticationError):
                await client.with_options(api_key="wrong").models.retrieve("desk")
        reply = ChatCompletion.model_validate_json(raw.text)
        usage = (await (await http.runtime.attach(reply.id)).result()).usage
    assert reply.choices[0].message.content == "It has shipped."
    assert reply.usage.total_tokens == usage.input_tokens + usage.output_tokens > 0


async def test_a_stopping_gateway_names_the_run_and_the_sdk_starts_no_second(served, gate, tally):
    @e.actor
    async def slow(ctx, message):
        tally.add(ctx.run_id)
        await gate.wait()

    async with served(slow) as http, sdk(http) as client:
        chat = asyncio.create_task(client.chat.completions.create(model="slow", messages=HELLO))
        await tally.reaches(1)
        plain = asyncio.create_task(http.post("/v1/runs", json={"input": "go", "wait": True}))
        await tally.reaches(2)
        http.gateway.interrupt_waits()
        with pytest.raises(openai.BadRequestError) as caught:
            await chat
        for response, run_id in zip([caught.value.response, await plain], tally.entries, strict=True):
            assert (response.status_code, response.headers["x-run-id"]) == (400, run_id)
            assert run_id in response.text
        assert len((await http.runtime.runs()).items) == 2


async def test_a_session_that_waits_for_a_person_says_so(served):
    @e.actor
    async def asking(ctx, message):
        await ctx.pause("why")

    async with served(asking) as http:
        request = {
            "json": {"model": "asking", "messages": HELLO, "user": ""},
            "headers": {"X-Session-Id": "%C3%A9"},
        }
        refusals = [(await http.post("/v1/chat/completions", **request)).json() for _ in range(2)]
        assert [each["error"]["type"] for each in refusals] == ["Paused", "SessionBusy"]
        assert [run.session_id for run in (await http.runtime.runs()).items] == ["é"]


class Verdict(BaseModel):
    ok: bool


def topologies():
    yield saying("root", "One two three.")
    yield e.Team("root", model=delegating_to("m"), members=[saying("m")])
    yield e.Team("root", model=delegating_to("m"), members=[saying("m")], mode="route")
    yield e.Team(
        "root",
        model=e.ScriptedModel(e.call_tool("delegate_task_to_member", member_id="m", task="x"), "Other."),
        members=[saying("m")],
    )
    yield e.Swarm(
        "root",
        members=[
            e.Agent("a", model=e.ScriptedModel(e.call_tool("handoff", to_agent="b", reason=""))),
            saying("b"),
        ],
    )
    yield e.Supervisor("root", model=calling(e.call_tool("transfer_to_m", task="x")), members=[saying("m")])
    yield e.Workflow("root", steps=[saying("a"), saying("b")])
    yield saying("root", '{ "ok": true }', output_schema=Verdict)


@pytest.mark.parametrize("root", list(topologies()))
async def test_a_stream_adds_up_to_the_answer_whatever_the_pattern(served, root):
    async with served(root) as http, sdk(http) as client:
        whole = await client.chat.completions.create(model="root", messages=HELLO)
        async with client.chat.completions.stream(
            model="root", messages=HELLO, stream_options={"include_usage": True}
        ) as stream:
            streamed = await stream.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert (streamed.choices[0].finish_reason, streamed.usage) == ("stop", whole.usage)


async def test_text_arrives_while_the_model_still_writes(served, gate):
    class Slow(e.Model):
        async def reply(self, prompt, attempt):
            attempt.write("One")
            await gate.wait()
            return e.Message("assistant", "One two")

    async with served(e.Agent("root", model=Slow("slow"))) as http, sdk(http) as client:
        pieces = []
        async for chunk in await client.chat.completions.create(model="root", messages=HELLO, stream=True):
            pieces.append(chunk.choices[0].delta.content)
            if pieces[-1]:
                gate.open()
    assert pieces == ["", "One", " two", None]


async def test_earlier_messages_and_images_reach_the_agent(served):
    model = e.ScriptedModel(
        lambda prompt: repr([(m.role, m.content, [x.data for x in m.media]) for m in prompt.messages])
    )
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,eA=="}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": [{"type": "text", "text": "look"}, image]},
    ]
    async with served(e.Agent("root", model=model)) as http, sdk(http) as client:
        reply = await client.chat.completions.create(model="root", messages=messages)
        with pytest.raises(openai.UnprocessableEntityError, match="End with the user's"):
            await client.chat.completions.create(model="root", messages=messages[:3])
    seen = [
        ("system", "Be brief.", []),
        ("user", "hi", []),
        ("assistant", "Yes?", []),
        ("user", "look", [b"x"]),
    ]
    assert reply.choices[0].message.content == repr(seen)


async def test_headers_continue_a_session_and_name_a_run(served):
    async with served(echoing("root")) as http, sdk(http) as client:
        for key, text in (("1", "one"), ("1", "again"), ("2", "two")):
            messages = [{"role": "user", "content": "unread"}, {"role": "user", "content": text}]
            headers = {"X-Session-Id": "s", "Idempotency-Key": key}
            reply = await client.chat.completions.create(
                model="root", messages=messages, extra_headers=headers
            )
    assert (reply.id, reply.choices[0].message.content) == ("2", "root saw [one\nroot saw [one]\ntwo]")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["text_delta", "text_delta", "text_reset"]),
            st.sampled_from("12"),
            st.text("ab", min_size=1),
        )
    ),
    st.text("ab", min_size=1),
)
def test_however_text_is_withdrawn_the_last_paragraph_is_the_answer(heard, answer):
    reply = AppendOnlyText({"root"})
    events = [Event(0, type, "root", "0", None, step, "", 0, text, None) for type, step, text in heard]
    sent = "".join(map(reply.add, events)) + reply.finish(answer)
    assert sent.split("\n\n")[-1] == answer


def test_text_that_a_retry_repeats_is_sent_once():
    reply = AppendOnlyText({"root"})
    heard = [("text_delta", "One tw"), ("text_reset", ""), ("text_delta", "One"), ("text_delta", " two")]
    sent = [reply.add(Event(0, type, "root", "0", None, "0.1", "", 0, text, None)) for type, text in heard]
    assert [*sent, reply.finish("One two")] == ["One tw", "", "", "o", ""]
