from pathlib import Path

import pytest
from support.scripts import add, calling, delegating_to, relay
from support.server import completion

import elenco as e

PNG = e.Image(b"png", "image/png")


async def test_images_and_files_reach_a_chat_server(server, ask, tmp_path):
    for name, data in (("Scan.JPG", b"jpg"), ("bill.pdf", b"%PDF"), ("notes.md", b"# Hi")):
        (tmp_path / name).write_bytes(data)
    given = [e.Image(tmp_path / "Scan.JPG"), e.File(tmp_path / "bill.pdf"), e.File(tmp_path / "notes.md")]
    await ask(server.model(completion("ok")), ["Read these", *given, e.Image("https://example.com/a")])
    assert server.bodies[0]["messages"][1]["content"] == [
        {"type": "text", "text": 'Read these\n<file name="notes.md">\n# Hi\n</file>'},
        {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,anBn"}},
        {
            "type": "file",
            "file": {"filename": "bill.pdf", "file_data": "data:application/pdf;base64,JVBERg=="},
        },
        {"type": "image_url", "image_url": {"url": "https://example.com/a"}},
    ]


async def test_a_tools_image_follows_all_the_results(server, ask):
    model = server.model(completion(None, ("1", "plot", "{}"), ("2", "add", '{"a": 1}')), completion("ok"))
    await ask(model, tools=[e.tool(lambda: PNG, name="plot"), add])
    *_, first, second, shown = server.bodies[1]["messages"]
    assert (first["content"], second["content"], shown["role"]) == ("[image]", "1", "user")
    assert shown["content"][1]["image_url"]["url"] == PNG.link


def looking(prompt):
    return f"saw {[each.data for message in prompt.messages for each in message.media]}"


EYE = e.Agent("eye", model=e.ScriptedModel(looking))
PLAN = e.call_tool("run_plan", steps=[e.PlanStep("1", "eye", "look")])


@pytest.mark.parametrize(
    "root",
    [
        e.Team("t", model=delegating_to("eye"), members=[EYE]),
        e.Team("t", model=delegating_to("eye"), members=[EYE], determine_input_for_members=False),
        e.Supervisor(
            "t", model=e.ScriptedModel(e.call_tool("transfer_to_eye", task="look"), relay), members=[EYE]
        ),
        e.Planner("t", model=e.ScriptedModel(PLAN, relay), members=[EYE]),
        e.Supervisor("t", model=calling(e.call_tool("spawn_worker", worker="eye", task="look")), spawn=[EYE]),
        e.Swarm("t", members=[EYE]),
        e.Workflow("t", steps=[EYE]),
    ],
)
async def test_members_see_the_media_once(inline, root):
    async with inline(root) as rt:
        assert "saw [b'png']" in (await rt.run(["What is it?", PNG])).output


async def test_a_workflows_media_reach_each_agent_and_an_agents_stay_in_its_session(runtime):
    async with runtime(e.Workflow("w", steps=[e.Step("first", lambda step: "look"), EYE])) as rt:
        assert (await rt.run(e.StepInput("go", media=[PNG]))).output == "saw [b'png']"
    async with runtime(EYE) as rt:
        await rt.run(PNG, session_id="s")
        assert (await rt.run("again", session_id="s")).output == "saw [b'png']"


@pytest.mark.parametrize("data", [b"a\n\xc3\xa9\n", b"\xef\xbb\xbfa\r\n\xc3\xa9\r\n", b"a\r\xc3\xa9\r"])
def test_text_reads_the_same_however_it_was_saved(data):
    assert e.File(data, name="a.csv") == e.File("a\né\n".encode(), name="a.csv")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: e.Image("/etc/passwd"), "Pass a file as Path"),
        (lambda: e.Image(Path("missing.png")), "cannot read missing.png: No such file"),
        (lambda: e.Image(b"", "image/png"), "is empty"),
        (lambda: e.Image(b"x"), "has the type unknown"),
        (lambda: e.Image(b"x", name="a.tiff"), "has the type image/tiff. Convert it"),
        (lambda: e.File(Path("/dev/zero")), "is over 12 MiB"),
        (lambda: e.File("é".encode("cp1252"), name="a.txt"), "not UTF-8 text"),
        (lambda: e.File("a".encode("utf-16-le"), name="a.txt"), "not UTF-8 text"),
    ],
)
def test_bad_media_are_refused_at_once(make, message):
    with pytest.raises(e.BadValue, match=message):
        make()


async def test_a_host_holds_each_earlier_image_once(inline):
    copies = []

    def count(ctx, message):
        for turn in ctx.history:
            images = [turn.input[1], *turn.notes[0].media]
            copies.append((len(images), len({id(image.data) for image in images})))

    agent = e.Agent("a", model=e.ScriptedModel("seen"), hooks=e.Hooks(before_run=count))
    async with inline(agent) as rt:
        for message in (["Look.", e.Image(bytes(100_000), "image/png")], "Again."):
            assert (await rt.run(message, session_id="s")).output == "seen"
    assert copies == [(2, 1)]
