"""Runs the chart's pods as processes, and disturbs them under load. See docs/kubernetes.md."""
