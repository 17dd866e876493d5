"""Names what held a stage back, from its measurements alone. There is no I/O here.

Causes come before their effects: a saturated host also fills its mailboxes and slows its model calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from elenco.cluster.devtools.loadtest.plan import Served, Setup
from elenco.cluster.devtools.loadtest.report.figures import ActorUse, Finding, ProcessUse, Role, Stage
from elenco.cluster.devtools.loadtest.report.units import counted, number, percent, seconds
from elenco.cluster.devtools.mock_model.provider import FAILURE

#: Of one core for a process, whose Python runs on one at a time. Of all cores for the machine.
SATURATED_CPU_SHARE = 0.85
#: A wait matters from this share of the time that it is part of, and from this many seconds.
LARGE_SHARE, NOTICEABLE_SECONDS = 0.25, 0.01
BLOCKED_LAG_SECONDS = 0.05
#: The processes in which actors can run. A gateway has them all with the inline engine.
_WORKERS = ("host", "inline", "gateway")
#: The share of runs or of calls from which refusals, misses and retries matter.
SIGNIFICANT_SHARE = 0.02

_SHARES = {
    "model_latency": ("the {}model's latency", "--ramp finds the highest rate."),
    "model_limits": (
        "the wait for your models' own limits",
        "Raise max_concurrency=, requests_per_minute= or tokens_per_minute=, if the provider allows.",
    ),
    "model_retries": ("retries after the {}model's errors", "Lower --error-rate to see what comes next."),
    "tools": ("the {}tools' time", "The table of actors shows whose they are."),
    "runtime": (
        "the runtime's own work: messages, commits and HTTP",
        "It grows with the calls in a run. More cores shorten a wide fan-out.",
    ),
    "steps": (
        "function steps, hooks and routers",
        "A run's result.tree gives the time of each step.",
    ),
    "kills": ("the restarts of killed hosts", "Test without --kill-every to see what comes next."),
}
#: What a gateway's call trees cannot tell apart.
_THROUGH_A_GATEWAY = {
    "model_latency": "model calls, with their retries and their waits for limits",
    "runtime": "the network, the gateway, mailboxes and the runtime's own work",
}


@dataclass(frozen=True)
class Circumstances:
    """What the diagnosis needs to know besides a stage's measurements."""

    setup: Setup | Served
    cores: int
    #: Some model has `max_concurrency` or a limit for a minute.
    limited_models: bool = False


def findings(stage: Stage, circumstances: Circumstances) -> list[Finding]:
    """What held the stage back, never empty. The first is the bottleneck, and the others would be next."""
    case = _Case(stage, circumstances)
    found = [*case.generator(), *case.simulated_model(), *case.processes()]
    queues = [*case.stalls(), *case.mailboxes(), *case.admission(), *case.failures()]
    machine, backlog = [*case.machine()], [*case.backlog()]
    if case.crowded:
        return found + machine + queues + backlog
    # Other programs may fill the machine. That matters first only if the runs' time is spent on the CPU.
    if found or queues:
        return found + queues + backlog + machine
    share = _largest_share(stage, circumstances.setup, limited_models=circumstances.limited_models)
    # A simulated part serves any number at once, so it does not explain a backlog.
    rest = [*backlog, share] if share.of_the_test or share.kind == "unknown" else [share, *backlog]
    return machine + rest if case.full and share.kind in ("runtime", "steps") else rest + machine


class _Case:
    def __init__(self, stage: Stage, circumstances: Circumstances) -> None:
        self.stage, self.runs = stage, stage.runs
        self.setup, self.cores = circumstances.setup, circumstances.cores
        self.latency = stage.latency.mean if stage.latency else 0
        self.served = isinstance(self.setup, Served)
        #: What is tested runs on other machines, whose CPU is not measured.
        self.elsewhere = isinstance(self.setup, Served) and not self.setup.local
        self.busy_here = stage.machine_cpu >= SATURATED_CPU_SHARE * self.cores
        self.full = self.busy_here and not self.elsewhere
        #: The test's processes compete for cores, so a late one is not itself the cause.
        self.crowded = self.full and sum(each.cpu for each in stage.processes) >= self.cores / 2

    def generator(self) -> Iterator[Finding]:
        if not (own := self._busiest("generator") or self._busiest("inline")):
            return
        late = self.stage.lateness.mean if self.stage.lateness else 0
        behind = self.runs.missed > SIGNIFICANT_SHARE * self.runs.due or _matters(late, self.latency)
        evidence = f"It used {percent(own.cpu)} of a core"
        if behind:
            evidence += f", started runs {seconds(late)} late on average, and missed {self.runs.missed:,}"
        if own.role == "inline" and self._saturated(own):
            title = "the one process of the inline engine, which is also the load generator"
            yield Finding("generator", title, f"{evidence}.", "Use Ray to measure capacity.", True)
        elif own.role == "generator" and (
            own.cpu >= SATURATED_CPU_SHARE or (behind and self._is_the_cause(own))
        ):
            remedy = "The topology may take more. Lower the load, or test from a faster machine."
            yield Finding("generator", "the load generator", f"{evidence}.", remedy, True)

    def simulated_model(self) -> Iterator[Finding]:
        if not (model := self.stage.model):
            return
        if model.rate_limited > SIGNIFICANT_SHARE * model.requests:
            share = percent(model.rate_limited / model.requests)
            yield Finding(
                "model_quota",
                "the simulated model's quota",
                f"It answered {share} of {counted(model.requests, 'request')} with 429.",
                "Raise --quota-rpm or --quota-tpm, or set requests_per_minute= on your model.",
                True,
            )
        late, planned = (
            each / max(1, model.answered) for each in (model.late_seconds, model.planned_seconds)
        )
        process = self._busiest("model")
        if process and (
            process.cpu >= SATURATED_CPU_SHARE or (_matters(late, planned) and self._is_the_cause(process))
        ):
            yield Finding(
                "simulated_model",
                "the simulated model's process",
                f"It used {percent(process.cpu)} of a core, and replied {seconds(late)} late on average.",
                "The topology may take more. Run elenco mock-model on another machine, with --model-url.",
                True,
            )

    def processes(self) -> Iterator[Finding]:
        busiest = self._busiest("state"), self._busiest("host"), self._busiest("gateway")
        saturated = [each for each in busiest if each and self._saturated(each)]
        for process in sorted(saturated, key=lambda each: -each.cpu):
            evidence = (
                f"It used {percent(process.cpu)} of a core. Its loop ran {seconds(process.loop_lag)} late."
            )
            if process.role == "state":
                remedy = "Raise --state-shards, with a PostgreSQL store."
                yield Finding("state_cpu", "the state actor's CPU", evidence, remedy)
            elif process.role == "gateway":
                remedy = "Serve on a Ray cluster, with more gateways behind a load balancer."
                yield Finding("gateway_cpu", f"the CPU of {process.name}", evidence, remedy)
            else:
                remedy = "Give its actors more replicas=, or the cluster more cores."
                yield Finding("host_cpu", f"the CPU of host {process.name}", evidence, remedy)

    def machine(self) -> Iterator[Finding]:
        if not self.busy_here:
            return
        used = self.stage.machine_cpu
        in_use = f"{number(min(used, self.cores))} of {counted(self.cores, 'core')} in use"
        if self.elsewhere or (self.served and not self.stage.observed):
            evidence = f"{in_use}: the generator {self._cpu('generator'):.2f}, and other programs the rest."
            remedy = "Test from a quiet machine that the gateway does not use."
            yield Finding("machine_cpu", "the CPU of the generator's machine", evidence, remedy)
            return
        parts = {
            "hosts": self._cpu("host") + self._cpu("inline"),
            "the gateway": self._cpu("gateway"),
            "the state actor": self._cpu("state"),
            "the generator": self._cpu("generator"),
            "the simulated model": self._cpu("model"),
        }
        parts["Ray and other programs"] = max(0, used - sum(parts.values()))
        ranked = sorted((name for name in parts if parts[name] >= 0.005), key=lambda name: -parts[name])
        shares = ", ".join(f"{name} {parts[name]:.2f}" for name in ranked)
        of_the_test = parts["the generator"] + parts["the simulated model"] > used / 2
        yield Finding(
            "machine_cpu",
            "this machine's CPU"
            + (", most of it taken by the generator and the simulated model" * of_the_test),
            f"{in_use}: {shares}.",
            "Stop other programs, and test again."
            if ranked[0] == "Ray and other programs"
            else "Add cores or nodes. With many actors, --placement packed costs less.",
            of_the_test,
        )

    def stalls(self) -> Iterator[Finding]:
        """Processes that are stuck without using the CPU."""
        idle = [each for each in self.stage.processes if not (self._saturated(each) or self.crowded)]
        store = max(idle, key=lambda each: each.committing, default=None)
        # Commits grow to fill the time there is, so being busy with them is not enough.
        if store and store.committing > 0.5 and _matters(4 * store.commit_seconds, self.latency):
            yield Finding(
                "store",
                "the store's commits",
                f"They took {percent(store.committing)} of the time, {seconds(store.commit_seconds)} each.",
                "Put the store on a faster disk, or nearer to the state actor.",
            )
        # On a full machine, a host that wants the CPU is late for that reason.
        hosts = (p for p in idle if p.role in _WORKERS and not (self.full and p.cpu > 0.1))
        if (
            host := max(hosts, key=lambda each: each.loop_lag, default=None)
        ) and host.loop_lag > BLOCKED_LAG_SECONDS:
            yield Finding(
                "blocked_loop",
                f"the blocked event loop of host {host.name}",
                f"It ran {seconds(host.loop_lag)} late on average, at {percent(host.cpu)} of a core.",
                "Look for a blocking call in an async function, or a wide fan-out that comes all at once."
                + " Its machine, which is not measured from here, may also be short of CPU." * self.elsewhere,
            )

    def mailboxes(self) -> Iterator[Finding]:
        """An agent is judged by what it adds to a run: sums would drown it among parallel siblings."""
        admitted = self.runs.started - self.runs.refused

        def added(actor: ActorUse) -> float:
            return actor.mailbox_seconds / max(actor.taken, admitted)

        def holds_back(actor: ActorUse) -> bool:
            # Messages that timed out in the queue, or are still in it, have no wait on record.
            return _matters(added(actor), self.latency) or actor.queued > admitted / 10

        if actor := max(
            filter(holds_back, filter(self._is_full, self.stage.actors)), key=added, default=None
        ):
            yield Finding(
                "mailbox",
                f"the mailbox of {actor.path}",
                f"Up to {actor.queued:,} messages queued for {counted(actor.places or 0, 'place')}. "
                f"Those taken had waited {seconds(actor.mailbox_seconds / actor.taken)} on average.",
                "A host is short of CPU, which fills mailboxes. Relieve that first."
                if self._short_of_cpu()
                else "Raise its concurrency= or replicas=.",
            )

    def admission(self) -> Iterator[Finding]:
        if self.runs.refusal_rate <= SIGNIFICANT_SHARE:
            return
        if isinstance(self.setup, Served):
            title, options = "a limit at the gateway, or in front of it", "its --max-runs or --max-listeners"
        else:
            title, options = f"the limit of {counted(self.setup.max_runs, 'run')} at work", "--max-runs"
        evidence = f"{percent(self.runs.refusal_rate)} of the runs were refused."
        yield Finding("max_runs", title, evidence, f"Raise {options}, if nothing else is saturated.")

    def failures(self) -> Iterator[Finding]:
        if self.runs.failed > LARGE_SHARE * self.runs.started:
            commonest = next(iter(self.stage.errors), "")
            evidence = f"{self.runs.failed:,} of {self.runs.started:,} did: {commonest}"
            simulated = FAILURE in commonest
            remedy = (
                "Lower --error-rate, or raise max_retries=." if simulated else "Mend that, and test again."
            )
            yield Finding("failures", "runs that failed", evidence, remedy, simulated)
        elif not self.runs.completed:
            yield Finding("unknown", "unknown", "No run completed.", "Let the test run for longer.")

    def backlog(self) -> Iterator[Finding]:
        if (backlog := self.stage.backlog) and backlog.grows:
            yield Finding(
                "backlog",
                "a backlog that kept growing",
                f"Runs due later took {seconds(backlog.later)}, and earlier ones {seconds(backlog.earlier)}.",
                "This rate cannot be kept up. Look for a lock, a pool or a limit that runs queue for.",
            )

    def _short_of_cpu(self) -> bool:
        """A host short of CPU limits the messages that it starts, and the rest wait in its mailboxes."""
        roles = ("host",) if self._busiest("host") else _WORKERS
        hosts = (each for each in self.stage.processes if each.role in roles)
        return self.crowded or any(
            self._saturated(p) or (self.full and p.loop_lag > BLOCKED_LAG_SECONDS) for p in hosts
        )

    def _saturated(self, process: ProcessUse) -> bool:
        """One that works in bursts falls behind before its mean gets there."""
        in_bursts = process.cpu >= 0.5 and process.loop_lag > BLOCKED_LAG_SECONDS and not self.crowded
        return process.cpu >= SATURATED_CPU_SHARE or in_bursts

    def _is_full(self, actor: ActorUse) -> bool:
        """A long wait in a mailbox that has free places has another cause."""
        if actor.places is None:
            return False
        return actor.queued >= actor.places or actor.message_seconds >= actor.places * self.stage.seconds / 2

    def _is_the_cause(self, late: ProcessUse) -> bool:
        return not self.crowded or late.cpu >= max(map(self._cpu, get_args(Role)))

    def _busiest(self, role: Role) -> ProcessUse | None:
        return max((p for p in self.stage.processes if p.role == role), key=lambda p: p.cpu, default=None)

    def _cpu(self, role: Role) -> float:
        return sum(each.cpu for each in self.stage.processes if each.role == role)


def _matters(wait: float, whole: float) -> bool:
    return wait > max(NOTICEABLE_SECONDS, LARGE_SHARE * whole)


def _largest_share(stage: Stage, setup: Setup | Served, *, limited_models: bool) -> Finding:
    """Where most of a run's time went, for a stage in which nothing was saturated."""
    shares = _shares(stage, limited_models)
    kind = max(shares, key=shares.__getitem__)
    title, remedy = _SHARES[kind]
    share = percent(shares[kind] / (sum(shares.values()) or 1))
    if isinstance(setup, Served):
        title = _THROUGH_A_GATEWAY.get(kind, title.format(""))
        if not shares[kind]:
            return Finding("unknown", "unknown", "No run's call tree could be read.", "Test again.")
        if not stage.observed:
            evidence = f"{share} of the runs' time went to {title}, but a saturated process would not show."
            return Finding("unknown", "unknown", evidence, "Test again with the gateway's metrics.")
    if kind in ("model_latency", "tools") and _keeps_up(stage):
        remedy = f"There is room for more load. {remedy}"
    simulation = setup.tool_latency if kind == "tools" else setup.model
    simulated = kind in ("model_latency", "model_retries", "tools") and simulation is not None
    return Finding(
        kind,
        title.format("simulated " * simulated),
        f"No process was saturated, and {share} of the runs' time went there.",
        remedy,
        simulated,
    )


def _keeps_up(stage: Stage) -> bool:
    """Timeouts level off the latency of a long queue, and a stage of a few latencies is still filling."""
    long_enough = stage.latency is not None and stage.seconds > 4 * stage.latency.p50
    return long_enough and stage.backlog is not None and not (stage.falls_behind or stage.runs.timed_out)


def _shares(stage: Stage, limited_models: bool) -> dict[str, float]:
    path, total, model = stage.critical_path, stage.total, stage.model
    replying = path.model
    if model and model.answered and total.model_seconds:
        served = (model.planned_seconds + model.late_seconds) / model.answered * total.model_calls
        replying *= min(1, served / total.model_seconds)
    retried = model and model.failed + model.rate_limited > SIGNIFICANT_SHARE * model.requests
    rest = "kills" if stage.kills else "runtime"
    shares = dict.fromkeys(_SHARES, 0.0)
    shares |= {"model_latency": replying, "tools": path.tools, "steps": path.steps, rest: path.runtime}
    beyond = "model_limits" if limited_models else "model_retries" if retried else rest
    shares[beyond] += path.model - replying
    return shares
