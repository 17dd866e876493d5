"""What a user's code touches: actors, their context, state, hooks, approvals and interceptors.

`Context` is a facade over the host's `Journal`, and `Responder` is what a host calls for each message.
This package may use `host` and `protocol`. It names a model only in type annotations.
"""
