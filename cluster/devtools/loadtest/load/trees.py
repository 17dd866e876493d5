"""Generated hierarchies, for a test without an app."""

from collections.abc import Sequence
from typing import Literal

from elenco.actors.agents.agent import Agent
from elenco.actors.api.actor import Actor
from elenco.actors.api.directory import MAX_ACTORS
from elenco.actors.errors import DefinitionError
from elenco.actors.models.model import Model
from elenco.actors.models.providers.openai import OpenAIModel
from elenco.actors.tools.tool import Tool
from elenco.cluster.devtools.mock_model.completions import MODEL
from elenco.cluster.devtools.mock_model.profile import require_between
from elenco.topology.planner import Planner
from elenco.topology.supervisor import Supervisor
from elenco.topology.swarm import Swarm
from elenco.topology.teams.team import Team
from elenco.topology.workflows.containers import Parallel
from elenco.topology.workflows.workflow import Workflow

MAX_DEPTH = 16

Pattern = Literal[
    "coordinate", "route", "broadcast", "tasks", "supervisor", "planner", "swarm", "parallel", "sequence"
]


def hierarchy(pattern: Pattern, depth: int, fan_out: int) -> Actor:
    """`depth` levels below a root. Each leader has `fan_out` members, and each leaf has one tool."""
    require_between("--depth", depth, 0, MAX_DEPTH)
    require_between("--fan-out", fan_out, 1, MAX_ACTORS)
    leaders = sum(fan_out**level for level in range(depth))
    if leaders * (2 if pattern == "swarm" else 1) + fan_out**depth > MAX_ACTORS:
        raise DefinitionError(
            f"depth {depth} with fan-out {fan_out} is past {MAX_ACTORS:,} actors, the most in a topology. "
            "Lower one of them.",
            place="--depth",
        )
    model, tool = OpenAIModel(MODEL, api_key=""), Tool(look_up)

    def grow(name: str, levels: int) -> Actor:
        if not levels:
            return Agent(name, model=model, tools=[tool])
        kind = "team" if levels > 1 else "agent"
        members = [grow(f"{kind}-{number}", levels - 1) for number in range(1, fan_out + 1)]
        return _leader(pattern, name, model, members, levels)

    return grow("root", depth)


def _leader(pattern: Pattern, name: str, model: Model, members: Sequence[Actor], levels: int) -> Actor:
    match pattern:
        case "supervisor":
            return Supervisor(name, model=model, members=members)
        case "planner":
            return Planner(name, model=model, members=members)
        case "swarm":  # only an agent can hand off, so one stands in front of each swarm
            return Agent(name, model=model, tools=[Swarm(f"swarm-{levels}", members=members)])
        case "parallel":
            return Workflow(name, steps=[Parallel(*members)])
        case "sequence":
            return Workflow(name, steps=members)
        case mode:
            return Team(name, model=model, members=members, mode=mode)


async def look_up(query: str) -> str:
    """Look something up."""
    return query
