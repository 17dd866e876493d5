"""A simulated model: a Chat Completions server that follows fixed rules and understands nothing."""
