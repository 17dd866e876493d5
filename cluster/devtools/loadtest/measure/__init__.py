"""Measures what the runs took and what each process did meanwhile, in bounded memory.

It reads the outcomes of `load`, the runtime's metrics and the mock model's statistics, and fills in the types
of `report.figures`.
"""
