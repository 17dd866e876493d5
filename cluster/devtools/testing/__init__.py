"""The implementation of `elenco.testing`: a runtime, a tool's context and a replay check for users' tests.

It may use `actors` and `cluster.runtime`. It imports no test runner, and patches nothing.
"""
