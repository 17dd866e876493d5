"""Elenco runs teams of LLM agents as Ray actors, durably. These names are its public API."""

from elenco.actors.agents.agent import Agent
from elenco.actors.agents.tools import tool
from elenco.actors.client.events import Event
from elenco.actors.client.result import Node, Pause, Result, Usage
from elenco.actors.client.run import Run
from elenco.actors.errors import (
    ActorError,
    BadValue,
    Cancelled,
    ClusterError,
    DefinitionError,
    ElencoError,
    HostLost,
    LimitReached,
    ModelError,
    Overloaded,
    ReplayError,
    RequestError,
    StoreError,
    TimedOut,
)
from elenco.actors.kernel.actor import Actor, actor
from elenco.actors.kernel.context import Context
from elenco.actors.models.chat import Message, Prompt
from elenco.actors.models.openai import OpenAIModel
from elenco.actors.models.scripted import ScriptedModel, call_tool
from elenco.actors.protocol.records import Limits
from elenco.cluster.blocking import run_sync
from elenco.cluster.runtime import Runtime
from elenco.topology.team import Team

__all__ = [
    "Actor",
    "ActorError",
    "Agent",
    "BadValue",
    "Cancelled",
    "ClusterError",
    "Context",
    "DefinitionError",
    "ElencoError",
    "Event",
    "HostLost",
    "LimitReached",
    "Limits",
    "Message",
    "ModelError",
    "Node",
    "OpenAIModel",
    "Overloaded",
    "Pause",
    "Prompt",
    "ReplayError",
    "RequestError",
    "Result",
    "Run",
    "Runtime",
    "ScriptedModel",
    "StoreError",
    "Team",
    "TimedOut",
    "Usage",
    "actor",
    "call_tool",
    "run_sync",
    "tool",
]
