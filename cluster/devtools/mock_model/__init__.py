"""The mock model: a Chat Completions server that replies by fixed rules, with the latency, errors and quota
of a `Profile`.

`rules` decides what it says, `server` serves it and `launch` gives it a process. It uses the model types of
`actors`, and knows the patterns only by their tools and prompts.
"""
