import asyncio
import os

import pytest
from support.scripts import broken, echoing, saying

import elenco as e
from elenco.actors.protocol import values


def adding(name, **options):
    return e.Step(name, lambda step: f"{step.previous_step_content}>{name}", **options)


def stop(step):
    return e.StepOutput("stopped", stop=True)


def fail(step):
    raise ValueError("no good")


def flow(*steps, **options):
    return e.Workflow("w", steps=steps, **options)


def outline(steps):
    return [
        (step.name, step.success, outline(step.steps)) if step.steps else (step.name, step.success)
        for step in steps
    ]


async def test_containers_compose_and_the_result_holds_their_nested_steps(replayed):
    async def merge(ctx: e.Context, step: e.StepInput):
        await ctx.state.incr("merges")
        assert step.get_step_content("b") == "go>a>b" and step.get_step_output("absent") is None
        assert list(step.previous_step_outputs) == ["a", "both"]
        return "+".join(step.previous_step_content.values())

    result = await replayed(
        flow(
            adding("a"),
            e.Parallel(e.Steps(adding("b"), name="left"), saying("c"), adding("d"), name="both"),
            merge,
            e.Condition(lambda step: False, [fail]),
            e.Condition(False, [fail], else_steps=[adding("e")]),
            e.Router(lambda step: ["g", "f"], [adding("f"), adding("g"), fail]),
            e.Loop([adding("h")], end_condition=lambda outputs: outputs[0].content.endswith("h>h")),
        )
    )
    assert result.output == "go>a>b+c(go>a)+go>a>d>e>g>f>h>h"
    names = [step.name for step in result.steps]
    assert names == ["a", "both", "merge", "condition", "condition-5", "router", "loop"]
    assert outline(result.steps[1].steps) == [("left", True, [("b", True)]), ("c", True), ("d", True)]
    assert result.steps[0].content == "go>a" and len(result.steps[-1].steps) == 2


async def test_a_loop_ends_at_its_bound(run):
    assert (await run(flow(e.Loop([adding("a")], max_iterations=2)))).output == "go>a>a"


async def test_a_selector_returns_steps_or_names_and_nothing_else(run):
    agent, chain = saying("agent"), [adding("x"), adding("y")]
    picks = {"one": agent, "chain": chain, "none": None, "name": "agent", "bad": "typo"}
    workflow = flow(e.Router(lambda step: picks[step.input], [agent, chain]))
    outputs = [(await run(workflow, pick)).output for pick in ("one", "chain", "none", "name")]
    assert outputs == ["agent(one)", "chain>x>y", "none", "agent(name)"]
    assert "chose 'typo'. Its choices are agent and steps" in str((await run(workflow, "bad")).error)


CONTAINERS = {
    "steps": lambda step: e.Steps(step, name="box"),
    "parallel": lambda step: e.Parallel(step, name="box"),
    "condition": lambda step: e.Condition(True, [step], name="box"),
    "loop": lambda step: e.Loop([step], max_iterations=1, name="box"),
    "router": lambda step: e.Router(lambda _: step, [step], name="box"),
}


@pytest.mark.parametrize("outer", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("inner", CONTAINERS.values(), ids=CONTAINERS)
async def test_stop_failure_and_approval_work_alike_in_every_container(inline, tally, outer, inner):
    def act(step):
        tally.add(step.input)
        return {"stop": stop, "fail": fail}[step.input](step)

    async with inline(
        flow(outer(inner(e.Step("act", act, approval=True))), e.Step("after", tally.add))
    ) as rt:
        runs = [await rt.start(message) for message in ("stop", "fail")]
        pauses = [(await run.result()).pauses[0] for run in runs]
        assert not tally.entries
        for run, pause in zip(runs, pauses, strict=True):
            await run.answer(pause.id)
        stopped, failed = [await run.result() for run in runs]
    assert stopped.output == "stopped" and sorted(tally.entries) == ["fail", "stop"]
    assert "ValueError: no good" in str(failed.error)
    assert outline(failed.steps) == [("box", False, [("box", False, [("act", False)])])]


async def test_a_skipped_step_is_unsuccessful_and_the_last_good_content_goes_on(replayed):
    refuses = e.Step("refuses", lambda step: e.StepOutput("bad", success=False, error="not today"))
    result = await replayed(
        flow(adding("a"), broken, refuses, e.Parallel(fail, adding("b")), on_error="skip")
    )
    assert result.output == {"fail": None, "b": "go>a>b"}
    assert outline(result.steps)[:3] == [("a", True), ("broken", False), ("refuses", False)]
    assert "not today" in result.steps[2].error


async def test_retries_back_off_and_a_step_overrides_its_workflow(run, tally):
    def flaky(step):
        tally.add("try")
        return "worked" if len(tally.entries) == 3 else fail(step)

    result = await run(flow(flaky, e.Step("once", fail, max_retries=0, on_error="skip"), max_retries=2))
    assert result.output == "worked" and outline(result.steps) == [("flaky", True), ("once", False)]
    assert [node.input for node in result.tree.walk() if node.kind == "backoff"] == [0.1, 0.2]


async def test_a_timeout_and_a_limit(run):
    slow = e.Step("slow", lambda step: asyncio.Event().wait(), timeout=0.02)
    assert isinstance((await run(flow(slow))).error, e.TimedOut)
    looping = e.Agent("a", model=e.ScriptedModel(e.call_tool("none")), max_turns=1)
    result = await run(flow(looping, on_error="skip", max_retries=3))
    assert (result.status, result.usage.model_calls) == ("limit_reached", 1)


async def test_a_person_picks_retry_or_skip(inline, tally):
    async with inline(
        flow(e.Step("a", lambda step: fail(tally.add("try")), on_error="pause"), adding("b"))
    ) as rt:
        run = await rt.start("go")
        for retry in (True, False):
            (pause,) = (await run.result()).pauses
            assert pause.kind == "error" and "no good" in pause.details
            await run.answer(pause.id, approve=retry)
        assert (await run.result()).output == "go>b" and len(tally.entries) == 2


async def test_additional_data_and_media_reach_nested_and_parallel_steps(run):
    inner = e.Workflow(
        "inner", steps=[e.Parallel(e.Step("read", lambda s: (s.input, s.additional_data, s.media)))]
    )
    result = await run(flow(adding("a"), inner), e.StepInput("go", additional_data={"k": 1}, media=[b"png"]))
    assert result.output == {"read": ("go>a", {"k": 1}, [b"png"])}
    assert outline(result.steps)[1] == ("inner", True, [("parallel", True, [("read", True)])])


@pytest.mark.parametrize("shown", [True, False])
async def test_steps_can_see_the_sessions_earlier_turns(run, shown):
    count = e.Step("count", lambda step: f"{len(step.history)} before")
    workflow = flow(count, echoing("a"), add_workflow_history_to_steps=shown)
    _, second = [await run(workflow, message, session_id="s") for message in ("EARLIER", "now")]
    assert ("EARLIER" in second.output, "1 before" in second.output) == (shown, shown)


async def test_parallel_functions_run_on_other_nodes_and_share_state(on_ray):
    def where(step, ctx):
        ctx.state.incr("n")
        return os.getpid()

    async with on_ray(flow(e.Parallel(*(e.Step(name, where) for name in "abc")))) as rt:
        pids = (await rt.run("go", session_id="s")).output.values()
        nodes = {actor.node_id for actor in await rt.actors() if actor.pid in pids and actor.path != "w"}
        assert (len(nodes), await rt.state("s")) == (3, {"n": 3})


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: flow(), "w: it needs at least one step"),
        (lambda: flow(stop, stop), "w: 2 steps are named 'stop'"),
        (lambda: flow(lambda step: 1), "w: a lambda has no name"),
        (lambda: flow("stop"), "w: 'stop' is not a step"),
        (lambda: flow(stop, on_error="ignore"), "not one of fail, skip, pause"),
        (lambda: e.Step("a", lambda x, y: 1), "a: its function must take a StepInput"),
        (lambda: e.Loop(stop), "loop: its steps must be a list"),
        (lambda: e.Loop([stop], max_iterations=0), "max_iterations=0"),
        (lambda: e.Condition("x > 1", [stop]), "is not a function"),
        (lambda: e.Team("t", model="openai:any", members=[e.Steps(stop)]), "put it in a Workflow"),
    ],
)
def test_a_bad_workflow_is_refused_at_construction(define, message):
    with pytest.raises(e.DefinitionError, match=message):
        define()


async def test_branches_of_one_name_stay_apart_and_a_container_of_skipped_steps_is_skipped(run):
    other = e.Step("x", lambda step: f"other {step.previous_step_content}")
    steps = e.Parallel(adding("x")), e.Parallel(other, e.Steps(fail, name="box")), e.Loop([fail])
    result = await run(flow(*steps, on_error="skip"))
    assert result.output == {"x": "other {'x': 'go>x'}", "box": None}
    assert [step.success for step in result.steps] == [True, True, False]


async def test_a_selector_may_return_a_copy_of_its_choice_as_it_does_on_a_host(run):
    def choices():
        return [
            e.Steps(adding("yes")),
            e.Steps(adding("no")),
            [adding("x"), adding("y")],
            e.Step("end", stop),
        ]

    workflow = flow(e.Router(lambda step: [*choices(), stop][int(step.input)], choices()))
    outputs = [(await run(workflow, number)).output for number in "01234"]
    assert outputs == ["0>yes", "1>no", "2>x>y", "stopped", "stopped"]


async def test_a_refusal_to_repeat_a_step_is_not_retried(inline, tally, gate):
    async def pay(step):
        tally.add("paid")
        await gate.wait()

    workflow = flow(e.Step("pay", pay, approval=True, max_retries=3))
    async with inline(workflow) as rt:
        run = await rt.start("go", run_id="job")
        await run.answer((await run.result()).pauses[0].id)
        await tally.reaches(1)
    gate.open()
    async with inline(workflow) as rt:
        run = await rt.attach("job")
        await run.answer((await run.result()).pauses[0].id, approve=False)
        assert isinstance((await run.result()).error, e.Declined) and tally.entries == ["paid"]


async def test_no_failure_passes_for_an_answer_under_skip(run):
    gate = e.Step("gate", lambda step: e.StepOutput("unsafe", success=False, stop=True))
    assert "unsafe" in str((await run(flow(gate, adding("deploy"), on_error="skip"))).error)
    assert (await run(flow(fail, on_error="skip"))).output is None


async def test_a_change_in_place_is_not_seen_by_later_steps(replayed):
    def spoil(step, ctx: e.Context | None = None):
        step.input.append(ctx.path)

    assert (await replayed(flow(spoil, e.Step("read", lambda step: step.input)), [1])).output == [1]


async def test_a_long_loop_does_not_add_up_its_passes(run):
    result = await run(flow(e.Loop([e.Step("big", lambda step: "x" * 2**20)], max_iterations=17)))
    assert (len(result.output), len(result.steps[0].steps)) == (2**20, 17)


def test_a_tool_cannot_lose_its_approval_by_becoming_a_step():
    with pytest.raises(e.DefinitionError, match="ignores @tool"):
        flow(e.tool(approval=True, name="stop")(lambda step="": None))


CONTAINERS = {
    "steps": e.Steps,
    "parallel": lambda part: e.Parallel(part, adding_nothing),
    "condition": lambda part: e.Condition(True, [part]),
    "loop": lambda part: e.Loop([part], max_iterations=1),
    "router": lambda part: e.Router(lambda step: part.name, [part]),
}


def adding_nothing(step):
    return None


async def test_an_output_at_the_limit_fits_in_every_container_and_reaches_later_branches(inline):
    size = values.MAX_BYTES - 30  # the dict that Parallel makes of it is a value too
    part = e.Steps(e.Step("large", lambda step: b"x" * size), name="inner")
    for container in CONTAINERS.values():
        part = container(part)
    measure = e.Step("measure", lambda step: len(step.get_step_content("large")))
    async with inline(flow(part, e.Parallel(measure, name="after"))) as rt:
        assert (await rt.run("go")).output == {"measure": size}


@pytest.mark.parametrize("kind", CONTAINERS)
async def test_a_container_holds_an_output_once_at_any_depth(inline, kind):
    rows = [{"row": number} for number in range(5_000)]
    passed_on = e.Step("passed_on", lambda step: step.previous_step_content)
    part = e.Steps(e.Step("rows", lambda step: rows), passed_on, name="inner")
    for _ in range(4):
        part = CONTAINERS[kind](e.Steps(part, name="level"))

    def check(step):
        [outermost] = step.previous_step_outputs.values()
        assert step.get_step_content("rows") == step.get_step_content("passed_on") == rows
        assert step.get_step_content("rows") is not step.get_step_content("passed_on")
        return len(values.encode(outermost))

    async with inline(flow(part, check)) as rt:
        assert (await rt.run("go")).output < 1.1 * len(values.encode(rows))


async def test_containers_nest_deeper_than_objects_may(inline):
    part = adding("a")
    for _ in range(values.MAX_NESTED_OBJECTS + 1):
        part = e.Steps(part)
    async with inline(flow(part)) as rt:
        assert (await rt.run("go")).output == "go>a"


@pytest.mark.parametrize(
    "wrap", [lambda step: step, lambda step: e.Parallel(step, e.Step("other", lambda _: 0))]
)
async def test_a_function_that_edits_its_content_leaves_the_rest_of_its_input_alone(inline, wrap):
    def edit(step):
        step.previous_step_content.append(99)
        step.get_step_content("box").append(98)
        return step.input, step.get_step_content("same")

    box = e.Steps(e.Step("same", lambda step: step.input), name="box")
    async with inline(flow(box, wrap(edit))) as rt:
        output = (await rt.run([1, 2])).output
    assert (output["edit"] if isinstance(output, dict) else output) == ([1, 2], [1, 2])
