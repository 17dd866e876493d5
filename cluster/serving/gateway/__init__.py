"""The HTTP gateway: a runtime behind FastAPI."""
