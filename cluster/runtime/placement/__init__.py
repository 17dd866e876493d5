"""Decides which hosts there should be, and on which nodes. Start reading at `planner.py`.

It takes nodes and metrics as plain data and returns plans, which the Ray engine carries out. It may use
`elenco.actors`, `metrics` and the engines' `DeploymentSpec`, and never calls Ray.
"""
