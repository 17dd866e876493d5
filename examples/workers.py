"""A supervisor that spawns a worker for each item. The workers run at once, and end with the message."""

from common import ask, model

from elenco import Agent, Supervisor, call_tool

REVIEWS = """\
The kettle is great.
The lid broke in a week.
Great value, and it came early."""

rater = Agent(
    "rater",
    description="Rates one customer review. Its task is the text of that review.",
    instructions="Reply with 'positive: ' or 'negative: ', followed by the review itself.",
    model=model(
        lambda prompt: f"{'positive' if 'great' in prompt.user.lower() else 'negative'}: {prompt.user}"
    ),
)
survey = Supervisor(
    "survey",
    instructions="Each line is a review. Spawn one rater for each, all in one reply. Then list the ratings.",
    spawn=[rater],
    max_spawns=20,
    model=model(
        lambda prompt: [
            call_tool("spawn_worker", worker="rater", task=line) for line in prompt.user.splitlines()
        ],
        lambda prompt: "\n".join(prompt.results),
    ),
)

if __name__ == "__main__":
    result = ask(survey, REVIEWS)
    print(result.output)
    print("Actors:", ", ".join(node.path for node in result.tree.walk() if node.kind == "actor"))
