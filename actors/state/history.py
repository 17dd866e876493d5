"""The turn that each run leaves in its session's history, however it ends."""

from elenco.actors.protocol import values
from elenco.actors.protocol.faults import Fault
from elenco.actors.protocol.records import ROOT, Act, Status
from elenco.actors.protocol.turns import LEFT_OUT, encode_turn
from elenco.actors.state.ledger import Ledger
from elenco.actors.stores.store import Store

#: These say that a provider will not take the prompt, whenever it is sent.
_REFUSED_PROMPT = ("ContentFiltered", "ContextOverflow")


def add_completed_turn(store: Store, ledger: Ledger, output: bytes, notes: bytes) -> None:
    order = ledger.order
    turn = encode_turn(order.message, output, notes, screened=ledger.calls[ROOT].visible_message())
    store.add_turns(order.session, ledger.number, order.history, turn)


def add_unfinished_turn(store: Store, ledger: Ledger, status: Status, fault: Fault | None) -> None:
    """It is read from the journal, because a cancel or a limit ends a run without asking its actors."""
    order, root = ledger.order, ledger.calls.get(ROOT)
    input = root.screened if root else order.message
    actions = ledger.tree.actions_of_the_run(withheld=input is None)
    unscreened = order.screens_input and not ledger.tree.input_was_screened()
    if unscreened or (fault and fault.kind in _REFUSED_PROMPT and not _a_model_replied(ledger)):
        input = None
    if input is None and not actions:
        return
    last_actor = next(reversed(ledger.calls.values())).path if root else ""
    turn = encode_turn(
        input or values.encode(LEFT_OUT), status=status, actions=actions, last_actor=last_actor
    )
    given = order.history and encode_turn(*values.decode(order.history)[:3], status=status)
    store.add_turns(order.session, ledger.number, given, turn)


def already_has(store: Store, session: str, given: bytes) -> bool:
    """Whether the session ends with this chat history and an unfinished turn, as it does before a retry."""
    notes = values.decode(given)[2]
    for turn in map(values.decode, reversed(store.turns(session, None, 100).turns)):
        if len(turn) < 4 or not isinstance(ending := values.decode_opaque(turn[3]), dict):
            return False
        if ending["status"] == "completed":
            return False
        if turn[2] == notes:
            return True
    return False


def _a_model_replied(ledger: Ledger) -> bool:
    return any((each.act, each.kind, each.fault) == (Act.ENDED, "model", None) for each in ledger.records)
