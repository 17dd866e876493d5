"""Every pattern with unfinished runs, in a store as the release with format 2 left it.

The fixture cannot be made with today's code. To add to it, check out commit 8a61f8a and run, from tests/:

    PYTHONPATH=THAT_CHECKOUT/src python -m support.released

So this file uses only the public names of that commit.

A message gives an order, such as "pay". In every pattern an agent first calls `look`, which finishes.
Then the act of the order's name is carried out, and that is where the stored run stands. The answer lists
the receipts of both. Each stored run has a session of its own, whose earlier turn gave the order "first".
"""

import asyncio
import gzip
import re
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

import elenco as e

FIXTURE = Path(__file__).parents[1] / "fixtures/stores/v2-patterns.db.gz"
#: The session whose state says, for each root, what had finished when the store was left.
WITNESS = "witness"
#: "pay" is paused, and the others are interrupted. "wire" has on_crash="pause", and "refund" was approved.
ACTS = ("pay", "ship", "wire", "refund")
#: Whether a person approves the pauses of these names, which a stored run has already passed.
ANSWERS = {"refund": True, "gift": False}


class Report(BaseModel):
    text: str


@dataclass
class World:
    """What one topology did outside the store."""

    #: While the fixture is being made, acts never end.
    stalls: bool = False
    #: The order, the actor's path and a description of each model call, hook, tool and function that ended.
    finished: list[tuple[str, str, str]] = field(default_factory=list)
    #: The order and the idempotency key of each act that began.
    keys: list[tuple[str, str]] = field(default_factory=list)
    prompts: list[e.Prompt] = field(default_factory=list)

    def note(self, ctx, what):
        self.finished.append((ctx.run_id.rpartition(".")[2], ctx.path, what))

    async def act(self, ctx, order, cents):
        self.keys.append((order, ctx.idempotency_key))
        await ctx.state.append("acts", order)
        if self.stalls:
            await asyncio.Event().wait()
        self.note(ctx, f"act {order}")
        return f"{order}({cents} cents)"


def message(order):
    return f"order {order}: pin 1234"


def order_in(text):
    return re.search(r"order (\w+):", text)[1]


def report(order, *texts):
    """Only the receipts are kept, so that an answer does not depend on how a pattern words its results."""
    receipts = re.findall(rf"\b(?:look|{'|'.join(ACTS)})\((?:pin|\d)[^)]*\)", " ".join(texts))
    return " ".join([f"order {order}:", *dict.fromkeys(receipts)])


def _hooks(world):
    """A chain of two. The first rewrites at every moment, and the second shows that it comes second."""

    def before_model(ctx, prompt):
        return replace(prompt, messages=[e.Message("system", "Be careful."), *prompt.messages])

    def before_tool(change, ctx, name, arguments):
        return arguments | {"cents": change(arguments["cents"])} if "cents" in arguments else None

    def after_run(ctx, output):
        return f"{output} Thanks." if isinstance(output, str) and not output.endswith("Thanks.") else None

    def masking(secret):
        return lambda *given: given[-1].replace(secret, "****") if isinstance(given[-1], str) else None

    first = {
        "before_run": masking("1234"),
        "after_run": after_run,
        "before_model": before_model,
        "after_model": lambda ctx, reply: replace(reply, content=reply.content.strip()),
        "before_tool": partial(before_tool, lambda cents: min(cents, 1000)),
        "after_tool": masking("4242"),
    }
    second = dict.fromkeys(first, lambda *given: None)
    second["before_tool"] = partial(before_tool, lambda cents: cents - 100)

    def noted(link, moment, hook):
        def fire(ctx, *given):
            world.note(ctx, f"hook {link} {moment} {[_subject(each) for each in given[:2]]}")
            return hook(ctx, *given)

        return fire

    return [
        e.Hooks(**{moment: noted(link, moment, hook) for moment, hook in hooks.items()})
        for link, hooks in enumerate((first, second), 1)
    ]


def _subject(value):
    """Enough of a value to tell one call in a run from the others."""
    if isinstance(value, e.Prompt):
        return f"{len(value.messages)} messages"
    if isinstance(value, e.Message):
        return _subject(value.tool_calls[0] if value.tool_calls else value.content)
    return f"{value.name} {value.arguments}" if isinstance(value, e.ToolCall) else str(value)


class Kit:
    """The parts that the patterns share."""

    def __init__(self, world, hooks):
        self.world = world
        self.hooks = _hooks(world) if hooks else []

    def options(self, script):
        """An agent's model, which replies with `script(prompt)`, and its hooks."""

        def reply(prompt):
            answer = script(prompt)
            self.world.prompts.append(prompt)
            self.world.finished.append((order_in(prompt.user), prompt.path, f"model {_subject(answer)}"))
            return answer

        return {"model": e.ScriptedModel(reply), "hooks": self.hooks}

    def worker(self, name="worker", *, acts=ACTS, answer=str, hands_to=None, tools=(), **options):
        """Looks, and carries out the order if it is among `acts`. With `hands_to`, it hands that over."""
        world = self.world

        async def look(ctx: e.Context, pin: str) -> str:
            await ctx.state.incr("looks")
            world.note(ctx, "tool look")
            return f"look(pin {pin}, card 4242)"

        def act(order, **settings):
            async def carry_out(ctx: e.Context, cents: int) -> str:
                return await world.act(ctx, order, cents)

            return e.tool(name=order, **settings)(carry_out)

        def script(prompt):
            order = order_in(prompt.user)
            if prompt.messages[-2:][0].content.startswith("Summarize"):
                return report(order, prompt.user)
            if not prompt.results:
                return e.call_tool("look", pin=re.search(r"pin ([\d*]+)", prompt.user)[1])
            if order in acts and len(prompt.results) == 1:
                handoff = hands_to and e.call_tool("handoff", to_agent=hands_to, reason="It takes money.")
                return handoff or e.call_tool(order, cents=5000)
            return answer(report(order, *prompt.results))

        own = [look, act("pay", approval=True), act("ship"), act("wire", on_crash="pause")]
        own.append(act("refund", approval=True))
        return e.Agent(name, tools=[*own, *tools], **self.options(script), **options)

    def looker(self, name="looker"):
        return self.worker(name, acts=())

    def leading(self, *calls):
        """Options for a leader that makes each `call(message)` in turn, and then reports."""

        def script(prompt):
            if len(prompt.results) < len(calls):
                return calls[len(prompt.results)](prompt.user)
            return report(order_in(prompt.user), *prompt.results)

        return self.options(script)

    def step(self, name, **options):
        """A function that passes its input on."""

        def relay(step: e.StepInput, ctx: e.Context) -> str:
            self.world.note(ctx, f"step {name}")
            return step.previous_step_content

        return e.Step(name, relay, **options)

    def decision(self, name, decide):
        def noted(given, ctx: e.Context):
            self.world.note(ctx, f"decision {name} {(choice := decide(given))}")
            return choice

        return noted


def _tasking(tool, **arguments):
    return lambda task: e.call_tool(tool, **arguments, task=task)


def _typed(name, kit):
    return kit.worker(name, answer=lambda text: Report(text=text).model_dump_json(), output_schema=Report)


def _routed(name, kit):
    looker = kit.looker()

    def route(reply: e.Message, ctx: e.Context):
        kit.world.note(ctx, f"router {_subject(reply)}")
        return [looker, *reply.tool_calls] if reply.tool_calls and reply.tool_calls[0].name in ACTS else None

    return kit.worker(name, members=[looker], router=route)


def _with_final_tool(name, kit):
    @e.tool(final=True)
    def finish(text: str) -> str:
        return text

    return kit.worker(name, answer=lambda text: e.call_tool("finish", text=text), tools=[finish])


def _swarm(name, kit):
    return e.Swarm(name, members=[kit.worker("front", hands_to="worker"), kit.worker()])


def _nested_swarm(name, kit):
    return e.Swarm(name, members=[kit.worker("door", hands_to="inner"), _swarm("inner", kit)])


def _supervisor(name, kit, **options):
    leading = kit.leading(_tasking("transfer_to_looker"), _tasking("transfer_to_worker"))
    return e.Supervisor(name, members=[kit.looker(), kit.worker()], **leading, **options)


def _spawning(name, kit):
    leading = kit.leading(*(_tasking("spawn_worker", worker=each) for each in ("looker", "worker")))
    return e.Supervisor(name, spawn=[kit.looker(), kit.worker()], **leading)


def _team(mode, *calls):
    def build(name, kit):
        return e.Team(name, members=[kit.looker(), kit.worker()], mode=mode, **kit.leading(*calls))

    return build


def _task_team(name, kit):
    def script(prompt):
        create = partial(e.call_tool, "create_task", title="Work", description=prompt.user)
        return [
            create(assignee="looker"),
            create(assignee="worker", depends_on=["t1"]),
            e.call_tool("execute_task", task_id="t1"),
            e.call_tool("execute_tasks_parallel", task_ids=["t2"]),
            e.call_tool("mark_all_complete", summary=report(order_in(prompt.user), *prompt.results)),
        ][len(prompt.results)]

    return e.Team(name, members=[kit.looker(), kit.worker()], mode="tasks", **kit.options(script))


def _plan(task):
    return [e.PlanStep("check", "looker", task), e.PlanStep("work", "worker", task, ["check"])]


def _planner(name, kit):
    leading = kit.leading(lambda task: e.call_tool("run_plan", steps=_plan(task)))
    return e.Planner(name, members=[kit.looker(), kit.worker()], **leading)


def _parsing_planner(name, kit):
    def script(prompt):
        return report(order_in(prompt.user), prompt.user) if "look(" in prompt.user else f"PLAN {prompt.user}"

    def parse(reply):
        return _plan(reply.removeprefix("PLAN ")) if reply.startswith("PLAN ") else None

    members = [kit.looker(), kit.worker()]
    return e.Planner(name, members=members, prompt="Plan for {members}", parser=parse, **kit.options(script))


def _flow_graph(name, kit):
    worker = kit.worker()
    return e.Graph(name, edges=[(kit.looker("left"), worker), (kit.looker("right"), worker)])


def _delegating_graph(name, kit):
    top = e.Agent("top", **kit.leading(_tasking("middle")))
    middle = e.Agent("middle", **kit.leading(_tasking("worker")))
    return e.Graph(name, edges=[(top, middle), (middle, kit.worker())], mode="delegate")


def _workflow(name, *steps):
    return e.Workflow(name, steps=steps, add_workflow_history_to_steps=True)


def _containers(name, kit):
    """The worker is inside all five, in the loop's second pass, with finished work on every side."""
    select = kit.decision("select", lambda step: "worker" if step.get_step_output("prepare") else "prepare")
    router = e.Router(select, [kit.step("prepare"), kit.worker()])
    loop = e.Loop([router], end_condition=kit.decision("end", lambda done: "look(" in done[-1].content))
    condition = e.Condition(kit.decision("if", lambda step: True), [loop], else_steps=[kit.step("never")])
    parallel = e.Parallel(kit.step("aside"), e.Steps(kit.step("open"), condition, name="main"))
    pick = e.Step("pick", lambda step: step.previous_step_content["main"])
    return _workflow(name, [kit.step("start")], parallel, pick)


def _acting_steps(name, kit, **pay):
    """The acts are function steps, and `pay` has the options of the one that pauses."""

    async def carry_out(step: e.StepInput, ctx: e.Context):
        order = order_in(step.input)
        if order == "pay" and kit.world.stalls:  # a raised error would store the paths in its traceback
            return e.StepOutput(success=False, error="the bank is closed")
        return report(order, step.previous_step_content, await kit.world.act(ctx, order, 700))

    acts = [e.Step("pay", carry_out, **pay), e.Step("ship", carry_out)]
    acts.append(e.Step("refund", carry_out, approval=True))
    select = kit.decision("select", lambda step: order if (order := order_in(step.input)) in ACTS else None)
    return _workflow(name, kit.looker(), e.Router(select, acts))


def _declined_step(name, kit):
    return _workflow(name, kit.step("gift", approval=True, on_error="skip"), kit.worker())


def _custom(name, kit, *, kind):
    looker = kit.looker()

    @e.actor(name=name, members=[looker])
    async def custom(ctx, text):
        order, looked = order_in(text), (await ctx.converse(looker, text, ctx.history)).output
        if order not in ACTS:
            return looked
        cents = (await ctx.pause("pay", "How much?", kind=kind)).value if order == "pay" else 700
        on_crash = "pause" if order == "wire" else "retry"
        return report(
            order, looked, await ctx.step(order, kit.world.act, ctx, order, cents, on_crash=on_crash)
        )

    return custom


def _stateful(name, kit):
    worker = kit.worker()

    def withdraw(cents, balance):
        if cents > balance:
            raise ValueError("the balance is too low")
        return balance - cents

    @e.actor(name=name, members=[worker], initial_state={"balance": 100})
    async def stateful(ctx, text):
        await ctx.state.set("draft", text)
        await ctx.state.append("orders", order_in(await ctx.state.get("draft")))
        await ctx.state.delete("draft")
        for cents in (10, 5000):
            try:
                await ctx.state.update("balance", partial(withdraw, cents))
            except Exception:
                await ctx.state.incr("refusals")
        await ctx.user_state.incr("turns")
        await ctx.app_state.incr(ctx.session_id)
        return (await ctx.converse(worker, text, ctx.history)).output

    return stateful


@dataclass(frozen=True)
class Pattern:
    build: Callable[[str, Kit], e.Actor]
    orders: tuple[str, ...] = ("pay", "ship")
    #: The kind of the pause at "pay", and the value that answers it.
    pause: str = "approval"
    value: int | None = None
    #: The amount of an act that is no tool, and so passes no hook.
    cents: int | None = None
    #: Whether the pattern shows its models the session's earlier turns.
    converses: bool = True
    #: Makes the first message too long to stay in the history.
    padding: str = ""


_DELEGATIONS = [_tasking("delegate_task_to_member", member_id=each) for each in ("looker", "worker")]
_CUSTOM = {"orders": ("pay", "ship", "wire"), "value": 700, "cents": 700}

PATTERNS = {
    "agent": Pattern(lambda name, kit: kit.worker(name), ACTS),
    "typed": Pattern(_typed),
    "routed": Pattern(_routed),
    "final_tool": Pattern(_with_final_tool),
    "summarize": Pattern(
        lambda name, kit: kit.worker(name, history_tokens=250, summarize=True), padding=" and so on" * 90
    ),
    "agent_as_tool": Pattern(
        lambda name, kit: e.Agent(name, tools=[kit.worker()], **kit.leading(_tasking("worker")))
    ),
    "swarm": Pattern(_swarm, ACTS),
    "nested_swarm": Pattern(_nested_swarm),
    "supervisor": Pattern(_supervisor),
    "timed_supervisor": Pattern(partial(_supervisor, timeout=3600), ("pay", "ship", "wire")),
    "spawning_supervisor": Pattern(_spawning),
    "coordinate": Pattern(_team("coordinate", *_DELEGATIONS), ("pay", "ship", "wire")),
    "route": Pattern(_team("route", _DELEGATIONS[1])),
    "broadcast": Pattern(_team("broadcast", _tasking("delegate_task_to_members"))),
    "tasks": Pattern(_task_team),
    "planner": Pattern(_planner),
    "parsing_planner": Pattern(_parsing_planner),
    "flow_graph": Pattern(_flow_graph, converses=False),
    "delegating_graph": Pattern(_delegating_graph, converses=False),
    "containers": Pattern(_containers, ("pay", "ship", "wire")),
    "step_approval": Pattern(partial(_acting_steps, approval=True), ("pay", "ship", "refund"), cents=700),
    "step_error": Pattern(partial(_acting_steps, on_error="pause"), pause="error", cents=700),
    "declined_step": Pattern(_declined_step),
    "custom_question": Pattern(partial(_custom, kind="question"), pause="question", **_CUSTOM),
    "custom_approval": Pattern(partial(_custom, kind="approval"), **_CUSTOM),
    "state": Pattern(_stateful),
}


@dataclass(frozen=True)
class Case:
    """A root in the store. `hooked` says whether its agents had hooks when its runs began."""

    name: str
    hooked: bool

    def __str__(self):
        return f"{self.name}-{'hooked' if self.hooked else 'plain'}"

    @property
    def pattern(self):
        return PATTERNS[self.name]

    @property
    def killed(self):
        """Each pattern has one root whose runtime was killed, and one whose runtime was closed."""
        return (list(PATTERNS).index(self.name) + self.hooked) % 2 == 0

    def session(self, order):
        """The id of the session, and of the user, whose second turn gave this order."""
        return f"{self}.{order}"

    def run(self, order, turn=None):
        """The id of the run that gave this order, or of another turn in its session."""
        return f"{self.session(order)}.{turn or order}"


CASES = [Case(name, hooked) for name in PATTERNS for hooked in (False, True)]


def topology(case, world, *, hooks):
    """The case's root. Its name is the same with and without `hooks`, so either resumes the case's runs."""
    return case.pattern.build(str(case), Kit(world, hooks))


async def take_turn(rt, case, order, turn):
    """Run the order `turn` in the session of `order`, up to its end or a pause that `ANSWERS` lacks."""
    text, session = message(turn) + case.pattern.padding * (turn == "first"), case.session(order)
    run = await rt.start(text, run_id=case.run(order, turn), session_id=session, user_id=session)
    while pauses := [each for each in (await run.result()).pauses if each.name in ANSWERS]:
        await run.answer(pauses[0].id, approve=ANSWERS[pauses[0].name])
    return await run.result()


async def _stalled(rt, case, order):
    """Wait until the act has begun, and everything beside it has finished."""
    while "acts" not in await rt.state(case.session(order)):
        await asyncio.sleep(0.01)
    run = await rt.attach(case.run(order))
    while True:
        *above, last = [node for node in (await run.peek()).tree.walk() if node.status == "running"]
        if all(last.position.startswith(f"{node.position}.") for node in above):
            return
        await asyncio.sleep(0.01)


async def _leave_unfinished(rt, case, stack):
    for order in case.pattern.orders:
        assert (await take_turn(rt, case, order, "first")).status == "completed"
        turn = asyncio.create_task(take_turn(rt, case, order, order))
        stack.callback(turn.cancel)
        if order == "pay":
            assert (await turn).status == "paused"
        else:
            await asyncio.wait_for(_stalled(rt, case, order), 30)


@e.actor
async def witness(ctx, facts):
    for root, known in facts.items():
        await ctx.state.set(root, known)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        runtime, facts = partial(e.Runtime, store=f"sqlite:///{folder}/live.db", engine="inline"), {}
        async with AsyncExitStack() as killed:
            for case in CASES:
                async with AsyncExitStack() as closed:
                    stack, world = killed if case.killed else closed, World(stalls=True)
                    rt = await stack.enter_async_context(runtime(topology(case, world, hooks=case.hooked)))
                    await _leave_unfinished(rt, case, stack)
                facts[str(case)] = {"finished": sorted(set(world.finished)), "keys": dict(world.keys)}
            async with runtime(witness) as rt:
                await rt.run(facts, session_id=WITNESS)
            # A copy that is taken while runtimes are open is what a kill would leave of them.
            with closing(sqlite3.connect(f"{folder}/live.db")) as live:
                live.execute("VACUUM INTO ?", (f"{folder}/left.db",))
        FIXTURE.write_bytes(gzip.compress(Path(folder, "left.db").read_bytes(), mtime=0))


if __name__ == "__main__":
    from support import released  # the store names the module of `Report`, which must not be __main__

    asyncio.run(released.main())
