"""Tools for developing an app: the load tester, the mock model and the demo.

They may use `serving`, `runtime` and `actors`, and the patterns of `topology` to build example teams. Only
`cli` imports them.
"""
