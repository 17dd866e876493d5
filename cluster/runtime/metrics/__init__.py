"""Prometheus metrics: a `Meter` counts in each process, and one endpoint serves all their readings.

This package may use `elenco.actors`, whose `Observer` it implements. It knows nothing of engines or Ray.
"""
