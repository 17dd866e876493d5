"""The load tester behind `elenco loadtest`.

`runner` takes a `plan` through its stages, on a runtime from `setup` or a gateway from `remote`: `load`
starts runs, `measure` watches them and `report` judges them. It may use the mock model and the layers below,
and prints nothing.
"""
