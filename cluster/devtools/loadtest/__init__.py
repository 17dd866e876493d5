"""`elenco loadtest`: `load` starts runs, `measure` watches them, and `report` says what came of it."""
