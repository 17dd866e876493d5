"""The `elenco` command."""
