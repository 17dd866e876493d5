"""Who takes part."""

from typing import NamedTuple


class Contender(NamedTuple):
    label: str
    module: str  # in contenders/, and the name of its requirements, if it has any
    store: bool = False
    streams: bool = False
    #: Its own process only generates the load. What is measured is the one server that it starts.
    client: bool = False


LINEUP = {
    "floor": Contender("Bare aiohttp loop", "floor", streams=True),
    "elenco": Contender("Elenco on Ray, journal synced", "elenco", store=True, streams=True),
    "agno": Contender("Agno, in memory", "agno", streams=True),
    "agno-sqlite": Contender("Agno, SQLite", "agno", store=True),
    "openai-agents": Contender("OpenAI Agents SDK, in memory", "openai_agents"),
    "openai-agents-sqlite": Contender("OpenAI Agents SDK, SQLite", "openai_agents", store=True),
    "langgraph": Contender("LangGraph supervisor, in memory", "langgraph"),
    "langgraph-sqlite": Contender("LangGraph supervisor, SQLite", "langgraph", store=True),
    "llamaindex": Contender("LlamaIndex, in memory", "llamaindex"),
    "llamaindex-sqlite": Contender("LlamaIndex, SQLite", "llamaindex", store=True),
}
OURS = "elenco"
GATEWAY = Contender("Elenco through its gateway", "gateway", store=True, streams=True, client=True)
