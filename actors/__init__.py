"""The kernel, agents and models. Patterns are written with these names and no others."""

from elenco.actors.agents.agent import Agent, AgentOptions, Instructions
from elenco.actors.agents.dialogue import Dialogue
from elenco.actors.agents.signature import wants
from elenco.actors.agents.tools import Occasion, Tool, ToolResult, delegation
from elenco.actors.agents.transcript import messages_of, opening
from elenco.actors.client.result import StepOutput
from elenco.actors.errors import (
    ActorError,
    BadValue,
    Declined,
    DefinitionError,
    ElencoError,
    LimitReached,
    require_choice,
    require_count,
    require_seconds,
)
from elenco.actors.kernel.actor import Actor, ActorOptions, require_actors, require_name, require_unique
from elenco.actors.kernel.context import Context
from elenco.actors.kernel.directory import Directory
from elenco.actors.kernel.history import Turn
from elenco.actors.kernel.sketch import Arrow, Sketch
from elenco.actors.kernel.threads import call
from elenco.actors.models.chat import Message, Model, as_text
from elenco.actors.protocol.values import stored_as

__all__ = [
    "Actor",
    "ActorError",
    "ActorOptions",
    "Agent",
    "AgentOptions",
    "Arrow",
    "BadValue",
    "Context",
    "Declined",
    "DefinitionError",
    "Dialogue",
    "Directory",
    "ElencoError",
    "Instructions",
    "LimitReached",
    "Message",
    "Model",
    "Occasion",
    "Sketch",
    "StepOutput",
    "Tool",
    "ToolResult",
    "Turn",
    "as_text",
    "call",
    "delegation",
    "messages_of",
    "opening",
    "require_actors",
    "require_choice",
    "require_count",
    "require_name",
    "require_seconds",
    "require_unique",
    "stored_as",
    "wants",
]
