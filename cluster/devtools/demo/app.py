"""The help desk as an app, for `elenco serve elenco.cluster.devtools.demo.app:desk`.

Point OPENAI_BASE_URL at an `elenco mock-model`.
"""

from elenco.actors.models.providers.openai import OpenAIModel
from elenco.cluster.devtools.demo.desk import help_desk

desk = help_desk(OpenAIModel("simulated", api="chat"))
