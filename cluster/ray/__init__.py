"""The Ray engine. Nothing outside this package imports Ray."""
