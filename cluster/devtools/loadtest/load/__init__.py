"""Generates load: the inputs, the arrival times, the targets that start runs, and the interceptors that
simulate models and tools.

It uses the test's `plan`, the mock model and the layers below, but neither `measure` nor `report`.
"""
