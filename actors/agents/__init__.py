"""An agent and its loop: the prompt, the model's reply, its tool calls, and what later turns remember.

It acts only through a `Context`. It may use `api`, `models` and `tools`.
"""
