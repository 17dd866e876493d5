"""A user's app, for checking `elenco run` from an installed package."""

from elenco import Agent, ScriptedModel, Team, call_tool


def lookup(order_id: str) -> str:
    """Look up an order."""
    return f"{order_id} has shipped"


looks_up = ScriptedModel(
    lambda prompt: call_tool("lookup", order_id=prompt.user), lambda prompt: prompt.results[0]
)
routes = ScriptedModel(
    lambda prompt: call_tool("delegate_task_to_member", member_id="orders", task=prompt.user)
)
team = Team("desk", model=routes, members=[Agent("orders", model=looks_up, tools=[lookup])], mode="route")
