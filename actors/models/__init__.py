"""Chat messages, the models that answer them, and the retries, limits and fallbacks around each call.

A model acts through the `Context` of its step. This package may use `api` and the layers below that, and
knows nothing of agents or of how tools are run.
"""
