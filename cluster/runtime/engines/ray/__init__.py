"""The Ray engine. Nothing outside this package imports Ray."""

import importlib
import os

if "RAY_CLIENT_MODE" not in os.environ:  # importing Ray sets it, and the environment is the user's
    importlib.import_module("ray")
    os.environ.pop("RAY_CLIENT_MODE", None)
