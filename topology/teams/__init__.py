"""A team, and the task list of its `tasks` mode."""
