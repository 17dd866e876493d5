"""Where the state actor keeps runs, journals, history and shared state."""
