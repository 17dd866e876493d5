"""What `knowledge=` adds: the user's own retriever, as a search tool."""

import inspect
from collections.abc import Callable
from typing import Any

from elenco.actors.api.callbacks import Callback
from elenco.actors.api.context import Context
from elenco.actors.tools.tool import Tool

BRIEF = "Call search_knowledge before you answer a question that the knowledge base may cover."


def search_tool(place: str, retriever: Callable[..., Any]) -> Tool:
    search = Callback(place, retriever, "a query")

    async def search_knowledge(ctx: Context, query: str) -> Any:
        return await search(ctx, query)

    own = inspect.getdoc(retriever) if inspect.isroutine(retriever) else None
    return Tool(search_knowledge, description=own or "Search the knowledge base for passages on a query.")
