"""The guarantees hold under seeded faults, and the simulation notices when they do not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from elenco.actors.kernel.journal import Journal
from elenco.actors.protocol.records import Act
from elenco.actors.state.ledger import Call, Ledger
from simulation.guarantees import CHECKS
from simulation.injection import RATES
from simulation.scenario import simulate

SEEDS = range(200)

pytestmark = [
    # A crashed process drops its coroutines where they stand.
    pytest.mark.filterwarnings("ignore:coroutine .* was never awaited:RuntimeWarning"),
    pytest.mark.xdist_group("simulation"),  # or each worker simulates every seed
]


@pytest.fixture(scope="module")
def outcomes():
    return {seed: simulate(seed) for seed in SEEDS}


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_under_faults(outcomes, check):
    failures = {seed: each.violations[check] for seed, each in outcomes.items() if check in each.violations}
    assert not failures, "see one with `python -m simulation SEED 1 --trace`, from tests/"


def test_every_kind_of_fault_is_injected(outcomes):
    assert {fault for outcome in outcomes.values() for fault in outcome.injected} == set(RATES)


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


def caught_by(check):
    return any(check in simulate(seed).violations for seed in SEEDS)


def test_a_missing_fence_is_caught(monkeypatch):
    current = Ledger.current

    def any_attempt(ledger, position, attempt):
        call = ledger.calls.get(position)
        return call and current(ledger, position, call.attempt)

    monkeypatch.setattr(Ledger, "current", any_attempt)
    assert caught_by("superseded_attempts_store_nothing")


@pytest.mark.parametrize("check", ["totals_are_exact", "nothing_is_stored_twice"])
def test_missing_deduplication_is_caught(monkeypatch, check):
    monkeypatch.setattr(Call, "recorded", lambda call, record: None)
    assert caught_by(check)


def test_a_replay_that_forgets_results_is_caught(monkeypatch):
    find = Journal.find
    monkeypatch.setattr(
        Journal, "find", lambda self, act, at: None if act == Act.ENDED else find(self, act, at)
    )
    assert caught_by("recorded_work_never_starts_again")


def test_a_payment_retried_without_asking_is_caught(monkeypatch):
    monkeypatch.setattr(Journal, "crashed_in", lambda journal, began: False)
    assert caught_by("payments_need_approval")
