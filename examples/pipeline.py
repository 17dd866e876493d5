"""A release note goes round a loop of parallel checks until it passes. A router then picks its channel."""

from common import ask, model

from elenco import Agent, Context, Loop, Parallel, Router, Step, StepInput, StepOutput, Workflow

draft = Agent(
    "draft",
    instructions=(
        "Write a release note of one sentence for the change. If you are given a draft and its problems, "
        "fix them. Reply with the note alone."
    ),
    model=model(
        lambda prompt: "Exports are twice as fast." if "Problems:" in prompt.user else "Exports are AMAZING!"
    ),
)
tone = Agent(
    "tone",
    instructions="Reply 'ok' if this release note is calm and factual. If not, name the problem in a line.",
    model=model(lambda prompt: "It shouts." if "!" in prompt.user else "ok"),
)


def length(step: StepInput) -> str:
    return "ok" if len(step.previous_step_content) <= 140 else "It is over 140 characters."


def problems(checks: dict[str, str]) -> list[str]:
    return [verdict for verdict in checks.values() if verdict.strip(" .'\n").lower() != "ok"]


def feedback(step: StepInput) -> str:
    """The next pass starts from this."""
    found = " ".join(problems(step.previous_step_content)) or "none"
    return f"Change: {step.input}\nDraft: {step.get_step_content('draft')}\nProblems: {found}"


def passed(outputs: list[StepOutput]) -> bool:
    _, checks, _ = outputs
    return not problems(checks.content)


def channel(step: StepInput) -> str:
    """A loop also ends when it runs out of passes, so look at the checks again."""
    return "hold" if problems(step.get_step_content("checks")) else "publish"


async def publish(step: StepInput, ctx: Context) -> str:
    if await ctx.state.incr("uploads") == 1:  # stands in for a flaky service
        raise ConnectionError("the blog is busy")
    return f"Published: {step.get_step_content('draft')}"


def hold(step: StepInput) -> str:
    return f"Held for an editor.\n{step.previous_step_content}"


pipeline = Workflow(
    "pipeline",
    steps=[
        Loop([draft, Parallel(tone, length, name="checks"), feedback], end_condition=passed, name="revise"),
        Router(channel, [Step("publish", publish, max_retries=2), hold], name="channel"),
    ],
)

if __name__ == "__main__":
    result = ask(pipeline, "CSV exports take half the time that they did.")
    for step in result.steps:
        print(f"{step.name}: {', '.join(inner.name for inner in step.steps)}")
    print(result.output)
