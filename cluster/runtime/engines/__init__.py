"""Where hosts and state actors run: in the caller's process (`inline`) or as Ray actors (`ray`).

Both implement `engine.Engine` around the same kernel from `elenco.actors`. They may use `placement`,
`metrics` and `telemetry`, but not `Runtime` itself.
"""
