"""A workflow, its steps and the containers that hold them.

A workflow is one actor, and its steps are parts of it. It may use `elenco.actors` and `topology.common`.
"""
