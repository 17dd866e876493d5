"""`Runtime`, and what it needs to run a topology: engines, placement, metrics, logs and traces.

Start reading at `runtime.py`. This package may use `elenco.actors`, but neither `elenco.topology` nor the
rest of `elenco.cluster`.
"""
