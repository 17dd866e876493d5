"""The app that the gateway serves."""

import os

from contenders.elenco import team

desk = team(os.environ["DESK_MODEL_URL"])
