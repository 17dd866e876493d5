"""One module for each command, with its options and its work.

A command may use the rest of `cli` and every layer below. Every command is imported at each start, so slow
imports belong inside its function.
"""
