"""The app in the rehearsal's images: the demo, with a model that logs which image its code came from."""

import logging

from elenco import OpenAIModel
from elenco.cluster.devtools.demo.desk import help_desk


class Signed(OpenAIModel):
    async def reply(self, prompt, attempt):
        logging.getLogger("app").info("code from TAG")
        return await super().reply(prompt, attempt)


desk = help_desk(Signed("simulated"))
