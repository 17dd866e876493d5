"""The guarantees hold under seeded faults, and the simulation notices when they do not."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from elenco.actors.agents.tool_calls import ToolCallRunner
from elenco.actors.host.replay import Replay
from elenco.actors.protocol import failures, records, wire
from elenco.actors.state import history, host_requests
from elenco.actors.state.actions import CallTree
from elenco.actors.state.call import Call
from elenco.actors.state.run_state import RunState
from elenco.actors.state.scheduler import Scheduler
from elenco.actors.stores import reader, rows
from elenco.actors.stores.blobs import BlobWriter
from elenco.actors.stores.leases import Lease
from elenco.actors.stores.store import Store
from simulation.guarantees import CHECKS
from simulation.injection import RATES
from simulation.scenario import simulate

SEEDS = range(200)

REPLAYED_REFUSAL = "a refusal is replayed when the balance would allow the withdrawal"
LOST_RACE = "a balance changes in the middle of an update"
CANCELLED_WORK = "a run is cancelled after a tool has finished"
SITUATIONS = (
    "an id is used again in the same session",
    "an id is used again in another session",
    *(
        f"a late {request} finds its id {state}"
        for request in ("Start", "Write", "Answer", "Cancel", "DeleteRun", "Read", "Follow")
        for state in ("free", "taken")
    ),
    REPLAYED_REFUSAL,
    LOST_RACE,
    CANCELLED_WORK,
    "an actor with hooks is replayed",
    "a condition asks for an approval",
    "a condition waives an approval",
    "an approver changes the arguments",
)

pytestmark = [
    # A crashed process drops its coroutines where they stand.
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited:RuntimeWarning"),
    pytest.mark.xdist_group("simulation"),  # or each worker simulates every seed
    pytest.mark.timeout(600),  # the first test to run waits for all the seeds
]


@pytest.mark.quick
def test_the_first_seeds_break_nothing():
    assert {seed: found for seed in SEEDS[:10] if (found := simulate(seed).violations)} == {}


@pytest.fixture(scope="module")
def outcomes():
    return {seed: simulate(seed) for seed in SEEDS}


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_under_faults(outcomes, check):
    broken = {seed: each.violations[check] for seed, each in outcomes.items() if check in each.violations}
    assert not broken, "see one with `python -m simulation SEED 1 --trace`, from tests/"


def test_every_kind_of_fault_is_injected(outcomes):
    assert {fault for outcome in outcomes.values() for fault in outcome.injected} == set(RATES)


def test_every_hard_situation_is_reached(outcomes):
    assert {situation for outcome in outcomes.values() for situation in outcome.reached} >= set(SITUATIONS)


def test_a_seed_repeats_exactly(outcomes):
    assert [simulate(seed).digest for seed in SEEDS[:10]] == [outcomes[seed].digest for seed in SEEDS[:10]]
    assert len({outcomes[seed].digest for seed in SEEDS[:10]}) == 10


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_seed_repeats_in_another_process(outcomes, hash_seed):
    code = "from simulation.scenario import simulate; print(*(simulate(seed).digest for seed in range(5)))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        text=True,
    )
    assert printed.split() == [outcomes[seed].digest for seed in range(5)]


def caught_by(check, seeds=SEEDS):
    return any(check in simulate(seed).violations for seed in seeds)


def reaching(outcomes, situation):
    """The seeds that reach a situation, most often first, and break nothing until a fault is planted."""
    seeds = [seed for seed, each in outcomes.items() if each.reached[situation] and not each.violations]
    return sorted(seeds, key=lambda seed: -outcomes[seed].reached[situation])


def test_a_missing_fence_is_caught(monkeypatch):
    current = RunState.current

    def any_attempt(run_state, position, attempt):
        call = run_state.calls.get(position)
        return call and current(run_state, position, call.attempt)

    monkeypatch.setattr(RunState, "current", any_attempt)
    assert caught_by("superseded_attempts_store_nothing")


@pytest.mark.parametrize("check", ["totals_are_exact", "nothing_is_stored_twice"])
def test_missing_deduplication_is_caught(monkeypatch, check):
    monkeypatch.setattr(Call, "recorded", lambda *_: None)
    assert caught_by(check)


def test_a_replay_that_forgets_results_is_caught(monkeypatch):
    find = Replay.find
    monkeypatch.setattr(
        Replay, "find", lambda replay, kind, at: None if kind is records.StepEnded else find(replay, kind, at)
    )
    assert caught_by("recorded_work_never_starts_again")


def test_a_payment_retried_without_asking_is_caught(monkeypatch):
    monkeypatch.setattr(Replay, "crashed_in", lambda replay, started: False)
    assert caught_by("payments_need_approval")


def alter_requests(monkeypatch, kind, alter):
    """Have the state actor handle `alter(store, request)` in the place of each request of this kind."""
    handle = Scheduler.handle

    async def handle_altered(scheduler, connection, request):
        altered = await alter(scheduler._store, request) if isinstance(request, kind) else request
        return await handle(scheduler, connection, altered)

    monkeypatch.setattr(Scheduler, "handle", handle_altered)


@pytest.mark.parametrize(
    ("request_name", "check"),
    [
        ("Write", "nothing_of_a_deleted_run_reaches_another"),
        ("Answer", "nothing_of_a_deleted_run_reaches_another"),
        ("Cancel", "nothing_of_a_deleted_run_reaches_another"),
        ("DeleteRun", "nothing_of_a_deleted_run_reaches_another"),
        ("Follow", "an_old_handle_finds_nothing"),
    ],
)
def test_an_ignored_incarnation_is_caught(monkeypatch, outcomes, request_name, check):
    async def for_the_latest_run(store, request):
        stored = await store.run(request.run)
        return replace(request, incarnation=stored.run_request.incarnation) if stored else request

    alter_requests(monkeypatch, getattr(wire, request_name), for_the_latest_run)
    assert caught_by(check, reaching(outcomes, f"a late {request_name} finds its id taken"))


def test_a_read_that_ignores_the_incarnation_is_caught(monkeypatch, outcomes):
    require_run = rows.require_run
    monkeypatch.setattr(rows, "require_run", lambda stored, run, incarnation: require_run(stored, run))
    assert caught_by("an_old_handle_finds_nothing", reaching(outcomes, "a late Read finds its id taken"))


def test_a_commit_without_a_fencing_token_is_caught(monkeypatch):
    monkeypatch.setattr(Lease, "fence", lambda lease: ("SELECT 1", ()))
    assert caught_by("nothing_breaks")


def test_a_deleted_runs_blobs_that_stay_are_caught(monkeypatch):
    monkeypatch.setattr(BlobWriter, "release_all", lambda *_: None)
    assert caught_by("blobs_last_as_long_as_their_holders", SEEDS[::3])


def test_a_repeated_start_that_revives_a_deleted_run_is_caught(monkeypatch, outcomes):
    monkeypatch.setattr(Store, "was_deleted", AsyncMock(return_value=False))
    assert caught_by("a_deleted_run_stays_deleted", reaching(outcomes, "a late Start finds its id free"))


@pytest.mark.parametrize("check", ["an_update_has_one_outcome", "no_replay_goes_astray"])
def test_a_replay_that_forgets_refusals_is_caught(monkeypatch, outcomes, check):
    add = Replay.add
    monkeypatch.setattr(
        Replay,
        "add",
        lambda replay, record: isinstance(record, records.OperationFailed) or add(replay, record),
    )
    assert caught_by(check, reaching(outcomes, REPLAYED_REFUSAL))


def test_a_refusal_that_loses_its_type_is_caught(monkeypatch, outcomes):
    # A replay has two ways to the type: it runs the function again, or else rebuilds the stored exception.
    monkeypatch.setattr("elenco.actors.api.state._raise_again", AsyncMock())
    monkeypatch.setattr(failures, "_loaded_class", lambda module, name: None)
    assert caught_by("an_update_has_one_outcome", reaching(outcomes, REPLAYED_REFUSAL))


def test_an_update_that_overwrites_another_is_caught(monkeypatch, outcomes):
    for module in (host_requests, reader):
        monkeypatch.setattr(module, "version_of", lambda stored: None)
    assert caught_by("balances_are_exact", reaching(outcomes, LOST_RACE))


def test_a_cancelled_run_that_leaves_no_turn_is_caught(monkeypatch, outcomes):
    monkeypatch.setattr(history, "add_unfinished_turn", lambda *_: None)
    assert caught_by("every_run_leaves_one_turn_in_order", reaching(outcomes, CANCELLED_WORK))


def test_turns_out_of_order_are_caught(monkeypatch):
    add_turns = Store.add_turns
    monkeypatch.setattr(
        Store,
        "add_turns",
        lambda store, session, number, *turns: add_turns(store, session, 100 - number, *turns),
    )
    assert caught_by("every_run_leaves_one_turn_in_order")


def test_a_turn_that_forgets_what_members_did_is_caught(monkeypatch, outcomes):
    index = CallTree._index
    monkeypatch.setattr(
        CallTree, "_index", lambda tree, record: record.call not in ("", records.ROOT) or index(tree, record)
    )
    assert caught_by("a_cancelled_turn_keeps_its_finished_work", reaching(outcomes, CANCELLED_WORK))


def test_a_payment_that_ignores_the_approvers_change_is_caught(monkeypatch, outcomes):
    approved = ToolCallRunner._approved

    async def as_first_asked(calls, tool, arguments, vetted):
        await approved(calls, tool, arguments, vetted)
        return arguments, set()

    monkeypatch.setattr(ToolCallRunner, "_approved", as_first_asked)
    assert caught_by("payments_are_as_approved", reaching(outcomes, "an approver changes the arguments"))
