"""Prometheus metrics: measured in each process, and served from one endpoint."""
