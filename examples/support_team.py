"""One support team in each of the four modes."""

from common import ask, model

from elenco import Agent, Team, call_tool


def track(order_id: str) -> str:
    """Find where an order is."""
    return f"{order_id} was lost in transit."


def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"{order_id} is refunded."


def last_result(prompt):
    return prompt.results[-1]


orders = Agent(
    "orders",
    description="Tracks orders and deliveries.",
    instructions="Track the order, and say briefly where it is.",
    tools=[track],
    model=model(call_tool("track", order_id="ord-7"), last_result),
)
billing = Agent(
    "billing",
    description="Handles payments and refunds.",
    instructions="Refund an order if you are told that it is lost. Say briefly what you did.",
    tools=[refund],
    model=model(call_tool("refund", order_id="ord-7"), last_result),
)


def support(mode, *script):
    instructions = "You run a shop's support desk. Put the order's id in every task."
    return Team(mode, mode=mode, members=[orders, billing], instructions=instructions, model=model(*script))


# The leader asks whom it likes, as often as it likes, and writes the answer.
coordinate = support(
    "coordinate",
    call_tool("delegate_task_to_member", member_id="orders", task="Where is ord-7?"),
    call_tool("delegate_task_to_member", member_id="billing", task="Refund ord-7, which is lost."),
    lambda prompt: " ".join(["We are sorry.", *prompt.results]),
)
# The leader picks one member, whose answer is the output.
route = support("route", call_tool("delegate_task_to_member", member_id="orders", task="Where is ord-7?"))
# Every member gets the same task at once.
broadcast = support(
    "broadcast", call_tool("delegate_task_to_members", task="ord-7 is lost. Do your part."), last_result
)
# The leader keeps a task list. A task gets the results of those that it depends on.
tasks = support(
    "tasks",
    call_tool("create_task", title="Track", description="Find ord-7.", assignee="orders"),
    call_tool("create_task", title="Pay", description="Refund ord-7.", assignee="billing", depends_on=["t1"]),
    call_tool("execute_task", task_id="t1"),
    call_tool("execute_task", task_id="t2"),
    lambda prompt: call_tool("mark_all_complete", summary=" ".join(prompt.results[-2:])),
)

if __name__ == "__main__":
    for team, question in [
        (coordinate, "Where is ord-7? If it is lost, refund it."),
        (route, "Where is ord-7?"),
        (broadcast, "ord-7 is lost. What can each of you do?"),
        (tasks, "Find ord-7, then refund it if it is lost."),
    ]:
        print(f"[{team.mode}] {ask(team, question).output}\n")
