"""The desk workload. Every environment imports this, so it needs only the standard library."""

MODEL = "instant"
CALLS_PER_SESSION = 4
LEADER_INSTRUCTIONS = "You run a help desk. Delegate each question, then answer the customer."
MEMBERS = {
    "billing": "Handles invoices and refunds.",
    "shipping": "Tracks parcels.",
    "support": "Solves technical problems.",
}
# A streamed answer ends with this, which brings it to about 40 chunks of one word.
ADVICE = (
    " It should reach you within three working days, and the carrier will send a message on the morning of"
    " the delivery. If nothing has come by then, please write to us again."
)


def member_instructions(name: str) -> str:
    return f"You are the {name} specialist. Look the order up, then answer."


async def look_up_order(order: int) -> str:
    """Find the status of an order.

    Args:
        order: The order's number.
    """
    return _status(order)


def question(session: int) -> str:
    return f"What happened to order {session}?"


def member_for(session: int) -> str:
    return list(MEMBERS)[session % len(MEMBERS)]


def expected_answer(session: int) -> str:
    """The model only passes text on, so this comes back only if the right member ran the tool."""
    return f"desk says: {_finding(session)}"


def expected_stream(session: int) -> str:
    """All the text that a listener gets: the member's answer, then the leader's."""
    return f"{_finding(session)}{ADVICE}{expected_answer(session)}{ADVICE}"


def _finding(session: int) -> str:
    return f"{member_for(session)} says: {_status(session)}"


def _status(order: int) -> str:
    return f"Parcel {order} left warehouse {order % 7}."
