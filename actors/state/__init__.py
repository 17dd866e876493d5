"""The state actor: it commits every record, and only then delivers what follows from it.

Sessions, shared state, recovery (`scheduler`), rate limits and retention are decided here. It never runs
the user's code, and may use only `stores` and `protocol`.
"""
