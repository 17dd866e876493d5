"""The guarantees. Each check reads what was witnessed with faults and without, and yields what is wrong."""

from collections import Counter, defaultdict

from elenco.actors.client.events import EventReader
from elenco.actors.protocol.records import UNFINISHED, Act


def _is_final(record):
    return record.act == Act.STATUS and record.name not in UNFINISHED


def nothing_breaks(seen, calm):
    yield from (*calm.errors, *seen.errors)


def every_run_ends_once(seen, calm):
    for run in seen.sessions:
        journal = seen.journals[run]
        endings = [record.name for record in journal if _is_final(record)]
        if len(endings) != 1 or not _is_final(journal[-1]):
            yield f"{run} has the endings {endings}, and its last record is {journal[-1:]}"
        elif run not in seen.results or seen.results[run].status != endings[0]:
            yield f"{run} ended as {endings[0]}, and its caller got {seen.results.get(run)}"


def faults_change_no_output(seen, calm):
    for run, result in seen.results.items():
        expected = calm.results[run]
        if result.status == "cancelled" and run in seen.cancelled:
            continue
        if not result.status == expected.status == "completed" or result.output != expected.output:
            yield f"{run} gave {result}, and without faults {expected}"


def recorded_work_never_starts_again(seen, calm):
    for start in (*seen.effects, *seen.model_calls):
        if start.recorded and not start.superseded:
            yield f"{start}"


def replaced_hosts_start_no_recorded_work(seen, calm):
    for start in (*seen.effects, *seen.model_calls):
        if start.recorded and start.superseded:
            yield f"{start}"


def a_retry_keeps_its_key(seen, calm):
    keys = {(start.run, start.name, start.key) for start in seen.effects}
    for work, count in Counter((run, name) for run, name, _ in sorted(keys)).items():
        if count > 1:
            yield f"{work} had {count} keys"
    if len({key for *_, key in keys}) < len(keys):
        yield "different tool calls shared a key"


def payments_need_approval(seen, calm):
    times = Counter()
    for start in seen.effects:
        if start.name.startswith("pay"):
            times[start.run, start.name] += 1
            if ("approval", True) not in start.answers:
                yield f"unapproved: {start}"
            if times[start.run, start.name] > 1 + start.answers.count(("unknown_outcome", True)):
                yield f"repeated without an answer: {start}"


def totals_are_exact(seen, calm):
    expected = Counter()
    for run, result in seen.results.items():
        if result.status == "completed":
            expected[result.session_id] += sum(start.run == run for start in calm.effects)
        else:  # only the journal knows how far it got
            changes = {r.position for r in seen.journals[run] if (r.act, r.name) == (Act.CHANGED, "total")}
            expected[result.session_id] += len(changes)
    for session, total in seen.totals.items():
        if total != expected[session]:
            yield f"{session} counted {total}, not {expected[session]}"
    counts = set(seen.counts)
    if len({(run, name) for _, run, name, _ in counts}) < len(counts):
        yield "a retried incr returned another sum"
    if len({(session, total) for session, *_, total in counts}) < len(counts):
        yield "two calls of incr returned the same sum"


def one_run_at_a_time(seen, calm):
    at_work = {}
    for run, record in seen.commits:
        session = seen.sessions.get(run, run)
        if _is_final(record):
            if at_work.get(session) == run:
                del at_work[session]
        elif (record.act, record.name) != (Act.STATUS, "queued") and at_work.setdefault(session, run) != run:
            yield f"{run} worked in {session} before {at_work[session]} had ended"


def transcripts_are_valid(seen, calm):
    for run, path, messages in seen.prompts:
        owed, valid = [], True
        for message in messages:
            if message.role != "tool":
                valid &= not owed
                owed = [call.id for call in message.tool_calls]
                valid &= len(set(owed)) == len(owed)
            elif message.call_id in owed:
                owed.remove(message.call_id)
            else:
                valid = False
        if owed or not valid:
            yield f"{path} in {run} was sent {messages}"


def events_have_no_gap_or_duplicate(seen, calm):
    for run in seen.results:
        stored = [(e.id, e.type, e.position) for e in map(EventReader().read, seen.journals[run]) if e]
        heard = [(e.id, e.type, e.position) for e in seen.events[run]]
        if heard != stored:
            yield f"{run} has {len(stored)} events, and its listener heard {len(heard)} that differ"


def superseded_attempts_store_nothing(seen, calm):
    for run, journal in seen.journals.items():
        attempts, returned = defaultdict(lambda: 1), set()
        for record in journal:
            if record.act == Act.RESUMED:
                attempts[record.call] += 1
            if record.call and (record.attempt != attempts[record.call] or record.call in returned):
                yield f"{run} stored {record} during attempt {attempts[record.call]}"
            if record.act == Act.RETURNED:
                returned.add(record.call)


def nothing_is_stored_twice(seen, calm):
    repeatable = (Act.BEGAN, Act.STREAMED, Act.SPENT, Act.SUSPENDED, Act.RESUMED)  # once in each attempt
    acts = Counter(
        (run, record.act.name, record.position, record.act in repeatable and record.attempt)
        for run, record in seen.commits
        if record.act != Act.STATUS
    )
    yield from (f"{act} was stored {count} times" for act, count in acts.items() if count > 1)


CHECKS = (
    nothing_breaks,
    every_run_ends_once,
    faults_change_no_output,
    recorded_work_never_starts_again,
    replaced_hosts_start_no_recorded_work,
    a_retry_keeps_its_key,
    payments_need_approval,
    totals_are_exact,
    one_run_at_a_time,
    transcripts_are_valid,
    events_have_no_gap_or_duplicate,
    superseded_attempts_store_nothing,
    nothing_is_stored_twice,
)


def violations(seen, calm):
    """The first violation of each check that has one, by the check's name."""
    return {check.__name__: found for check in CHECKS if (found := next(check(seen, calm), None))}
