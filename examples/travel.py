"""A travel planner: a workflow graph, one of whose nodes is a delegating graph."""

import json

from common import ask, model

from elenco import Agent, Graph, call_tool


def find_trains(city: str) -> str:
    """Find return train tickets to a city."""
    return f"The 09:10 to {city}, 60 euros return."


def find_hotels(city: str) -> str:
    """Find hotels in a city."""
    return f"Hotel Rio in {city}, 90 euros a night."


def finder(name, tool):
    return Agent(
        name,
        description=f"Finds {name} and their prices. Tell it the city.",
        instructions="Use your tool, and report the best option with its price.",
        tools=[tool],
        model=model(call_tool(tool.__name__, city="Porto"), lambda prompt: prompt.results[0]),
    )


booker = Agent(
    "booker",
    instructions="Ask trains and hotels about the trip's city, and report both options with their prices.",
    model=model(
        [call_tool("trains", task="To Porto"), call_tool("hotels", task="In Porto")],
        lambda prompt: " ".join(prompt.results),
    ),
)
# Here an edge is a tool: the booker's model decides whom to ask.
booking = Graph(
    "booking",
    mode="delegate",
    edges=[(booker, finder("trains", find_trains)), (booker, finder("hotels", find_hotels))],
)

brief = Agent(
    "brief",
    instructions="Restate the traveller's request in one line: the city, the length and their interests.",
    model=model("Porto, two days, books and bridges."),
)
sights = Agent(
    "sights",
    instructions="Suggest a few sights that suit this trip.",
    model=model("Livraria Lello, then the Dom Luis bridge."),
)
itinerary = Agent(
    "itinerary",
    instructions="You get JSON with `booking` and `sights`. Write a short itinerary from them, with prices.",
    model=model(lambda prompt: "Book: {booking}\nSee: {sights}".format(**json.loads(prompt.user))),
)
# Here an edge carries data: booking and sights run at once, and itinerary waits for both.
travel = Graph("travel", edges=[(brief, booking), (brief, sights), (booking, itinerary), (sights, itinerary)])

if __name__ == "__main__":
    print(ask(travel, "I have two days for Porto, and I like books and bridges.").output)
