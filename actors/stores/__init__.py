"""Where the state actor keeps runs, journals, history and shared state: SQLite, PostgreSQL or memory.

`store` and `queries` hold the SQL, which is the same for every database. This package may use only
`protocol` and `errors`.
"""
