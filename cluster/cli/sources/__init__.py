"""Where a command finds runs: in a store, or through a gateway.

Both implement `source.Source`, and `choice` picks one. They use `runtime` and the JSON shapes of `serving`,
and print nothing.
"""
