"""Who takes part."""

from typing import NamedTuple

import environments
import postgres


class Contender(NamedTuple):
    label: str
    module: str  # in contenders/
    store: bool = False
    streams: bool = False
    #: Its own process only generates the load. What is measured is the one server that it starts.
    client: bool = False
    requirements: str = ""  # where it shares those of another module
    postgres: bool = False  # its store is a PostgreSQL server, which is measured with it

    @property
    def environment(self) -> str:
        """The name of its requirements, if it has any."""
        return self.requirements or self.module

    def find_server(self) -> None:
        """Raise, before anything is measured, if it needs a program that is not installed."""
        if self.postgres:
            postgres.binaries()
        if self.module == "temporal":
            environments.temporal_program()


LINEUP = {
    "floor": Contender("Bare aiohttp loop", "floor", streams=True),
    "elenco": Contender("Elenco on Ray, journal synced", "elenco", store=True, streams=True),
    "agno-stock": Contender("Agno, stock, in memory", "agno_stock", streams=True, requirements="agno"),
    "agno-stock-sqlite": Contender("Agno, stock, SQLite", "agno_stock", store=True, requirements="agno"),
    "agno": Contender("Agno, tuned, in memory", "agno", streams=True),
    "agno-sqlite": Contender("Agno, tuned, SQLite", "agno", store=True),
    "openai-agents": Contender("OpenAI Agents SDK, in memory", "openai_agents"),
    "openai-agents-sqlite": Contender("OpenAI Agents SDK, SQLite", "openai_agents", store=True),
    "langgraph": Contender("LangGraph supervisor, in memory", "langgraph"),
    "langgraph-sqlite": Contender("LangGraph supervisor, SQLite", "langgraph", store=True),
    "llamaindex": Contender("LlamaIndex, in memory", "llamaindex"),
    "llamaindex-sqlite": Contender("LlamaIndex, SQLite", "llamaindex", store=True),
    "pydantic-ai": Contender("Pydantic AI, in memory", "pydantic_ai", requirements="dbos"),
    "dbos-sqlite": Contender("DBOS with Pydantic AI, SQLite", "dbos", store=True),
    "dbos-postgresql": Contender("DBOS with Pydantic AI, PostgreSQL", "dbos", store=True, postgres=True),
    "temporal": Contender("Temporal with Pydantic AI, SQLite", "temporal", store=True),
}
OURS = "elenco"
GATEWAY = Contender("Elenco through its gateway", "gateway", store=True, streams=True, client=True)
