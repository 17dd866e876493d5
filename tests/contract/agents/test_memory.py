import re

from support.scripts import calling, relay

import elenco as e
from elenco.actors.tools import memory


def keeper(prompt):
    verb, _, rest = prompt.user.partition(" ")
    if verb == "remember":
        return e.call_tool("remember", fact=rest)
    if verb == "forget":
        return e.call_tool("forget", id=re.search(rf"(\[\w+\]) {rest}", prompt.text)[1])
    return str(re.findall(r"- \[\w+\] (.*)", prompt.messages[0].content))


AGENT = e.Agent("a", model=e.ScriptedModel(keeper, relay), memory=True)


async def test_facts_follow_their_user_across_sessions_and_runtimes(runtime):
    async with runtime(AGENT) as rt:
        for message in ("remember tea", "remember Lisbon", "remember  tea\n", "forget Lisbon"):
            await rt.run(message, user_id="ana")
    async with runtime(AGENT) as rt:
        assert [(await rt.run("recall", user_id=user)).output for user in ("ana", "bo")] == ["['tea']", "[]"]
        await rt.delete_user("ana")
        assert (await rt.run("recall", user_id="ana")).output == "[]"


async def test_without_a_user_facts_stay_in_the_session(inline):
    async with inline(AGENT) as rt:
        await rt.run("remember tea", session_id="s")
        assert [(await rt.run("recall", session_id=each)).output for each in "st"] == ["['tea']", "[]"]


async def test_memory_is_bounded(inline, monkeypatch):
    monkeypatch.setattr(memory, "MAX_FACTS", 1)
    async with inline(AGENT) as rt:
        told = [(await rt.run(f"remember {fact}", user_id="ana")).output for fact in ("a", "b", "c" * 501)]
    assert "Kept" in told[0] and "Forget one first" in told[1] and "1 to 500 characters" in told[2]


async def test_knowledge_is_a_search_tool(ask):
    async def own_files(query, ctx):
        return [{"text": query, "of": ctx.path}]

    model = calling(e.call_tool("search_knowledge", query="tea"))
    assert (await ask(model, knowledge=own_files))[0].output == '[{"text":"tea","of":"a"}]'
    assert (await ask(model, knowledge=lambda text: text.upper()))[0].output == "TEA"
