"""The patterns: teams, supervisors, swarms, planners, graphs and workflows.

Each is an actor, written only with the names that `elenco.actors` exports,
so a user's pattern can do the same.
"""
