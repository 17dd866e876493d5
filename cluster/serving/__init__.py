"""Ways to use a runtime without writing Python: the HTTP gateway, its web console, and batch jobs.

`schemas` holds the JSON shapes that they share with the command line. They may use `runtime` and `actors`,
but not `devtools`, `cli` or `topology`.
"""
