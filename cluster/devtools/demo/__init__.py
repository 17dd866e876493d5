"""What `elenco demo` runs: a help desk of nested teams, and a crowd of customers for it.

It uses `actors`, `topology` and `runtime` as a user's app would.
"""
