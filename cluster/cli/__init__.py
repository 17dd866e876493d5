"""The `elenco` command.

`main` lists the commands, `commands` defines them, `sources` finds their runs and `terminal` prints them.
This is the top layer: it may use the rest of `cluster`, and nothing imports it.
"""
