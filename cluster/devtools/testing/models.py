"""Giving the agents of a finished topology other models."""

from collections.abc import Mapping

from elenco.actors.api.directory import Directory
from elenco.actors.api.interceptors import Interceptor
from elenco.actors.errors import DefinitionError
from elenco.actors.models.model import Model

#: One model for every agent, or a model for each path. The path "*" stands for every other agent.
Models = Model | Mapping[str, Model]

_EVERY_OTHER = "*"


class SwapModels(Interceptor):
    """An interceptor that gives agents other models, on either engine. The definitions are not changed.

    An agent that is given no model is refused, so that a test never calls a real provider by accident.

    Args:
        models: One model for all agents, or a model for each path, with "*" for the rest.

    Example:
        swap = SwapModels({"desk/orders": ScriptedModel("It has shipped."), "*": ScriptedModel("Hello.")})
        Runtime(desk, interceptors=[swap])
    """

    def __init__(self, models: Models) -> None:
        self._models = dict(models) if isinstance(models, Mapping) else {_EVERY_OTHER: models}
        for model in self._models.values():
            if not isinstance(model, Model):
                raise DefinitionError(
                    f"{model!r:.80} is not a model. Give one such as ScriptedModel('Hello.').",
                    place="SwapModels",
                )

    def choose_model(self, path: str, model: Model) -> Model:
        """The model that was given for `path`. Raises `DefinitionError` if there is none."""
        if chosen := self._models.get(path) or self._models.get(_EVERY_OTHER):
            return chosen
        raise DefinitionError(
            f"the test gives this agent no model. Add {path!r} to the models, or '*' for all the rest.",
            place=path,
        )

    def _require_known_paths(self, directory: Directory) -> None:
        """A misspelt path would otherwise fall to "*" unseen. Spawned agents have no path until they run."""
        agents = [path for path, actor in directory.actors.items() if actor.models_in_use()]
        spawners = tuple(f"{path}/" for path, actor in directory.actors.items() if actor.hosting.spawns)
        for path in self._models:
            if path not in (*agents, _EVERY_OTHER) and not path.startswith(spawners):
                raise DefinitionError(
                    f"there is no agent at {path!r}. The agents are {', '.join(agents) or 'none'}.",
                    place="models",
                )


def swapping(directory: Directory, models: Models | None) -> list[Interceptor]:
    """The interceptors that give this topology these models."""
    if models is None:
        return []
    swap = SwapModels(models)
    swap._require_known_paths(directory)
    return [swap]
