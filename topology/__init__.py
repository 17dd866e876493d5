"""The patterns. Each is an actor, written only with the names that `elenco.actors` exports."""
