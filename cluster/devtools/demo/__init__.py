"""What `elenco demo` runs."""
