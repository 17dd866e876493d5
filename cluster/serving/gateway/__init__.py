"""The HTTP gateway: a runtime behind FastAPI.

`server` runs the application that `app` builds from `middleware` and `routes`, which share one `Gateway`. It
may use `runtime`, `actors` and `serving.schemas`.
"""
