"""Where most of a run's time went, for a stage in which nothing was saturated. There is no I/O here."""

from elenco.cluster.devtools.loadtest.plan import Served, Setup
from elenco.cluster.devtools.loadtest.report.figures import Finding, Stage
from elenco.cluster.devtools.loadtest.report.units import percent

#: The share of runs or of calls from which refusals, misses and retries matter.
OFTEN = 0.02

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


def largest_share(stage: Stage, setup: Setup | Served, *, limited_models: bool) -> Finding:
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
    stand_in = setup.tool_latency if kind == "tools" else setup.model
    simulated = kind in ("model_latency", "model_retries", "tools") and stand_in is not None
    return Finding(
        kind,
        title.format("simulated " * simulated),
        f"No process was saturated, and {share} of the runs' time went there.",
        remedy,
        simulated,
    )


def _keeps_up(stage: Stage) -> bool:
    """Timeouts level off the latency of a long queue, and a stage of a few latencies is still filling."""
    settled = stage.latency is not None and stage.seconds > 4 * stage.latency.p50
    return settled and stage.backlog is not None and not (stage.falls_behind or stage.runs.timed_out)


def _shares(stage: Stage, limited_models: bool) -> dict[str, float]:
    path, total, model = stage.critical_path, stage.total, stage.model
    replying = path.model
    if model and model.answered and total.model_seconds:
        served = (model.planned_seconds + model.late_seconds) / model.answered * total.model_calls
        replying *= min(1, served / total.model_seconds)
    retried = model and model.failed + model.rate_limited > OFTEN * model.requests
    rest = "kills" if stage.kills else "runtime"
    shares = dict.fromkeys(_SHARES, 0.0)
    shares |= {"model_latency": replying, "tools": path.tools, "steps": path.steps, rest: path.runtime}
    beyond = "model_limits" if limited_models else "model_retries" if retried else rest
    shares[beyond] += path.model - replying
    return shares
