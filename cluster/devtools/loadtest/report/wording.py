"""A report's facts in words, for both the terminal and the page."""

from elenco.cluster.devtools.loadtest.plan import Plan, Served
from elenco.cluster.devtools.loadtest.report.figures import Check, Report, Spread, Stage
from elenco.cluster.devtools.loadtest.report.units import counted, number, percent, seconds, size

OF_THE_TEST = "This limit comes from the test, and not from the topology or from Elenco."
NOT_READ = "not read"
_MAX_PATHS_NAMED = 3


def offered(rate: float | None, concurrency: int | None) -> str:
    return f"{number(rate)} runs a second" if rate else f"{counted(concurrency or 0, 'run')} in flight"


def load(plan: Plan) -> str:
    given = plan.load
    amount, time = offered(given.rate, given.concurrency), seconds(given.duration)
    parts = [f"a ramp from {amount}, in steps of {time}" if given.ramp else f"{amount} for {time}"]
    parts += [f"{'Poisson' if given.arrivals == 'poisson' else 'even'} arrivals"] * bool(given.rate)
    parts += ["streamed"] * given.stream
    parts += [f"a host killed every {seconds(given.kill_every)}"] * bool(given.kill_every)
    return ", ".join(parts)


def subject(plan: Plan) -> str:
    name = plan.setup.name if isinstance(plan.setup, Served) else ""
    return f"{name}, through {plan.subject}" if name else plan.subject


def sight(plan: Plan) -> str:
    """What a test of a gateway cannot see."""
    if not isinstance(plan.setup, Served):
        return ""
    if plan.setup.unread:
        return f"{plan.setup.unread} So there are no figures for its actors and processes."
    return (
        "Figures for actors and processes come from the gateway's /metrics, so they include other callers' "
        "work. The tools of an actor that has members are left out of them."
    )


def model(plan: Plan) -> str:
    if isinstance(plan.setup, Served):
        return "the gateway's"
    if not (profile := plan.setup.model):
        return "real"
    parts = [f"first token after {seconds(profile.latency)}"]
    parts += [f"p99 {seconds(profile.latency_p99)}"] * bool(profile.latency_p99)
    parts += [f"{number(profile.tokens_per_second)} tokens a second"] * bool(profile.tokens_per_second)
    parts += [f"{profile.reply_tokens} tokens an answer"] * bool(profile.reply_tokens)
    parts += [f"{percent(profile.error_rate)} errors"] * bool(profile.error_rate)
    quotas = {"requests": profile.quota_rpm, "tokens": profile.quota_tpm}
    parts += [f"{number(most)} {unit} a minute" for unit, most in quotas.items() if most]
    return f"simulated: {', '.join(parts)}"


def outcome(report: Report) -> str:
    if report.interrupted:
        return "Interrupted"
    if not report.passed:
        return "Failed"
    return "Passed" if report.checks else "Finished"


def ramp(report: Report) -> str:
    if report.highest_rate is None:
        return "no rate met the target"
    above = (
        f"{number(report.limit.rate or 0)} did not hold"
        if report.limit.held is False
        else "none was tried above it"
    )
    return f"{offered(report.highest_rate, None)}; {above}"


def runs(stage: Stage) -> str:
    counts = stage.runs
    late = f" ({counts.timed_out:,} timed out)" * bool(counts.timed_out)
    parts = [
        f"{counts.completed:,} completed",
        f"{counts.failed:,} failed{late}",
        f"{counts.refused:,} refused",
    ]
    parts += [f"{counts.missed:,} missed by the generator"] * bool(counts.missed)
    parts += [f"{counts.unfinished:,} unfinished"] * bool(counts.unfinished)
    return ", ".join(parts)


def unreached(report: Report) -> str:
    paths = report.unreached
    served = isinstance(report.plan.setup, Served)
    why = "What needs an approval is declined" if served else "A simulated tool or step asks nobody"
    named = ", ".join(paths[:_MAX_PATHS_NAMED])
    more = f" and {len(paths) - _MAX_PATHS_NAMED:,} more" * (len(paths) > _MAX_PATHS_NAMED)
    return (
        f"{len(paths):,} of {counted(report.actors, 'actor')} got no message: {named}"
        f"{more}. {why}, and the inputs decide which members are picked."
    )


def spread(times: Spread | None) -> str:
    names = "p50", "p95", "p99", "max"
    return ", ".join(f"{name} {seconds(getattr(times, name))}" for name in names) if times else "none"


def calls(stage: Stage) -> str:
    """A leader can answer around a member that failed, so these can fail in a run that completes."""
    if not stage.observed:
        return NOT_READ
    total = stage.total
    return (
        f"{total.model_calls:,} to models ({total.model_errors:,} failed), "
        f"{total.tool_calls:,} to tools ({total.tool_errors:,} failed)"
    )


def tokens(stage: Stage) -> str:
    return (
        f"{stage.total.input_tokens:,} in, {stage.total.output_tokens:,} out" if stage.observed else NOT_READ
    )


def cost(stage: Stage) -> str:
    said = f"{seconds(stage.cpu_per_run)} of CPU per run, {memory(stage)} of memory"
    return said if stage.observed else NOT_READ


def memory(stage: Stage) -> str:
    return size(sum(each.memory_bytes for each in stage.processes if each.role != "model"))


def check(made: Check) -> str:
    unit = percent if made.option.endswith("rate") else number if "throughput" in made.option else seconds
    value = "nothing" if made.value is None else unit(made.value)
    return f"{made.option} {made.limit:g}: measured {value}"
