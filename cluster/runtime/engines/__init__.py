"""Where hosts and the state actor run."""
