"""Two levels of supervisors. One member is a custom actor: plain code, with no model."""

from common import ask, model
from experts import experts

from elenco import Agent, Context, Supervisor, actor, call_tool


def answer(prompt):
    """For the scripts: the last member's answer, without its attribution and its handoff-back note."""
    return prompt.results[-1].splitlines()[0].partition("> ")[2]


@actor
async def noticeboard(ctx: Context, text: str) -> str:
    """Posts its task, word for word, as a notice to all staff. Give it only the finished text."""
    number = await ctx.state.append("notices", text)
    return f"Posted notice {number}: {text}"


copywriter = Agent(
    "copywriter",
    description="Turns facts into a notice.",
    instructions="Reply with a cheerful notice of one sentence, using only the facts that you are given.",
    model=model(lambda prompt: f"Good news! {prompt.user}"),
)
publishing = Supervisor(
    "publishing",
    description="Writes and posts a notice, once the facts are known.",
    instructions="Have the copywriter write the notice, then give its exact text to the noticeboard.",
    members=[copywriter, noticeboard],
    output_mode="last_message",
    model=model(
        lambda prompt: call_tool("transfer_to_copywriter", task=prompt.user),
        lambda prompt: call_tool("transfer_to_noticeboard", task=answer(prompt)),
        answer,
    ),
)
company = Supervisor(
    "company",
    instructions="Get the facts from experts. Then have publishing announce them, and say what was posted.",
    members=[experts, publishing],
    output_mode="last_message",
    add_tree_structure=True,
    model=model(
        call_tool("transfer_to_experts", task="How many people work in Lisbon and Oslo together?"),
        lambda prompt: call_tool("transfer_to_publishing", task=answer(prompt)),
        answer,
    ),
)

if __name__ == "__main__":
    print(ask(company, "Tell the staff how many of us work in Lisbon and Oslo together.").output)
