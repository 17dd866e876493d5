"""Which situations a seed reached. A check proves nothing unless some seeds give it something to check."""

from collections import Counter

from elenco.actors.protocol import records, values, wire
from simulation.accounts import AMOUNT


def reached(seen):
    finders = (_reuses, _late_requests, _replayed_refusals, _lost_races, _guards, _cancelled_work)
    return Counter(situation for find in finders for situation in find(seen))


def _reuses(seen):
    sessions = {}
    for request in seen.run_requests.values():
        if request.run in sessions:
            which = "the same" if sessions[request.run] == request.session else "another"
            yield f"an id is used again in {which} session"
        sessions[request.run] = request.session


def _late_requests(seen):
    for late in seen.late_requests:
        kind = "Write" if isinstance(late.request, wire.Write) else type(late.request).__name__
        yield f"a late {kind} finds its id {'taken' if late.id_taken else 'free'}"


def _replayed_refusals(seen):
    refused = set()
    for each in seen.withdrawals:
        if each.outcome.startswith("refused"):
            if (each.run, each.name) in refused and each.balance >= AMOUNT:
                yield "a refusal is replayed when the balance would allow the withdrawal"
            refused.add((each.run, each.name))


def _lost_races(seen):
    for tries in seen.tries.values():
        if tries > 1:
            yield "a balance changes in the middle of an update"


def _ends(record, kind):
    return isinstance(record, records.StepEnded) and record.kind == kind


def _guards(seen):
    for _, record in seen.commits:
        if isinstance(record, records.HooksDeclared) and record.attempt > 1:
            yield "an actor with hooks is replayed"
        elif _ends(record, "condition"):
            yield f"a condition {'asks for' if values.decode(record.value) else 'waives'} an approval"
        elif isinstance(record, records.PauseAnswered) and record.result().arguments:
            yield "an approver changes the arguments"


def _cancelled_work(seen):
    for run, result in seen.results.items():
        tool_ended = any(_ends(each, "tool") for each in seen.journals[run])
        if result.status == "cancelled" and tool_ended:
            yield "a run is cancelled after a tool has finished"
