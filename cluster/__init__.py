"""Running a topology: the runtime, its engines, metrics and the command line."""
