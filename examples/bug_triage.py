"""Bug triage as a workflow: a duplicate stops it early, and only a critical bug pages someone."""

from common import ask, model

from elenco import Agent, Condition, Context, StepInput, StepOutput, Workflow

KNOWN = {"dark mode": "BUG-12"}


def find_duplicate(step: StepInput) -> StepOutput:
    for phrase, ticket in KNOWN.items():
        if phrase in step.input.lower():
            return StepOutput(f"Duplicate of {ticket}.", stop=True)
    return StepOutput(step.input)


classify = Agent(
    "classify",
    instructions=(
        "Rate the bug report. It is critical if it loses data or money, or stops people from working, "
        "and otherwise minor. Reply with one word: critical or minor."
    ),
    model=model(lambda prompt: "critical" if "crash" in prompt.user else "minor"),
)


def is_critical(step: StepInput) -> bool:
    return "critical" in step.get_step_content("classify").lower()


async def page_on_call(step: StepInput, ctx: Context) -> str:
    await ctx.state.append("pages", step.input)
    return "The engineer on call has been paged."


async def add_to_backlog(step: StepInput, ctx: Context) -> str:
    return f"It is number {await ctx.state.append('backlog', step.input)} in the backlog."


def brief(step: StepInput) -> str:
    return f"Bug: {step.input}\nAction: {step.previous_step_content}"


reply = Agent(
    "reply",
    instructions="Thank the person who reported this bug, and tell them the action taken, in two sentences.",
    model=model(lambda prompt: f"Thank you. {prompt.user.partition('Action: ')[2]}"),
)

triage = Workflow(
    "triage",
    steps=[
        find_duplicate,
        classify,
        Condition(is_critical, [page_on_call], else_steps=[add_to_backlog], name="urgency"),
        brief,
        reply,
    ],
)

if __name__ == "__main__":
    for bug in ["Checkout crashes after charging the card.", "The logo is blurry.", "Dark mode flickers."]:
        print(bug, "->", ask(triage, bug).output)
