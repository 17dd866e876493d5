"""A supervisor over a research expert and a maths expert. Each sees the conversation so far."""

from common import ask, model

from elenco import Agent, Supervisor, call_tool

QUESTION = "How many people work in our Lisbon and Oslo offices together?"


def headcount(office: str) -> int:
    """Look up how many people work in an office.

    Args:
        office: Its city, such as Lisbon.
    """
    return {"lisbon": 120, "oslo": 45, "nairobi": 80}[office.lower()]


def add(numbers: list[float]) -> float:
    """Add numbers."""
    return sum(numbers)


research = Agent(
    "research",
    description="Looks up facts about the company, such as the headcount of an office.",
    instructions="Look up each figure with your tool, and report it. Leave arithmetic to others.",
    tools=[headcount],
    model=model(
        [call_tool("headcount", office="Lisbon"), call_tool("headcount", office="Oslo")],
        lambda prompt: "Lisbon has {} people and Oslo has {}.".format(*prompt.results),
    ),
)
maths = Agent(
    "maths",
    description="Does arithmetic on figures that are already known.",
    instructions="Calculate with your tool, never in your head, and report the result.",
    tools=[add],
    model=model(
        call_tool("add", numbers=[120, 45]), lambda prompt: f"The total is {float(prompt.results[0]):g}."
    ),
)
experts = Supervisor(
    "experts",
    description="Answers questions that need company facts and arithmetic.",
    instructions="Get the facts from research first. Then have maths do any calculation.",
    members=[research, maths],
    model=model(
        call_tool("transfer_to_research", task="Find the headcounts of Lisbon and Oslo."),
        call_tool("transfer_to_maths", task="Add the two headcounts."),
        lambda prompt: " ".join(result.splitlines()[0] for result in prompt.results),
    ),
)

if __name__ == "__main__":
    print(ask(experts, QUESTION).output)
