"""Running a topology: `runtime` places and runs it, and `serving`, `devtools` and `cli` build on that.

Each of those four may use the ones named before it, and `elenco.actors`. Only `devtools` may use
`elenco.topology`, for its demo and its load tests.
"""
