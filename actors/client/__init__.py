"""The caller's side: starting runs, following them and reading their journals."""
