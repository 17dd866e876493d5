"""Logs that name their run, and OpenTelemetry traces built from a run's journal.

This package may use `elenco.actors` and `metrics`. Only `exporter.py` imports OpenTelemetry, which is an
optional extra.
"""
