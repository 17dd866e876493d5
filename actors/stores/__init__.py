"""Where the state actor keeps runs, journals, history and shared state: SQLite, PostgreSQL or memory.

`store` is a shard's way to write, and `reader` is everyone's way to read. Their SQL is the same for every
database. This package may use only `protocol` and `errors`.
"""
