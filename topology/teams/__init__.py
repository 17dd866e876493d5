"""A team, and the task list of its `tasks` mode.

It may use `elenco.actors` and `topology.common`.
"""
