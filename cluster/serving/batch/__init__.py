"""Batch jobs: a run for each row of a file, and a line of output for each run."""
