"""Where a command finds runs: in a store, or through a gateway."""
