"""The kernel, agents and models. Patterns are written with these names and no others."""

from elenco.actors.agents.agent import Agent, AgentOptions
from elenco.actors.agents.tools import Tool
from elenco.actors.errors import DefinitionError, ElencoError, require_choice
from elenco.actors.kernel.actor import Actor
from elenco.actors.kernel.context import Context
from elenco.actors.models.chat import Model, as_text

__all__ = [
    "Actor",
    "Agent",
    "AgentOptions",
    "Context",
    "DefinitionError",
    "ElencoError",
    "Model",
    "Tool",
    "as_text",
    "require_choice",
]
