"""The state actor: it commits every record, and only then delivers what follows from it.

Start at `service`, which takes requests in batches, and `scheduler`, which gives each to its handler. `call`
has the states of a call, and `recovery` all that follows a crash. This package never runs the user's code,
and may use only `stores` and `protocol`.
"""
