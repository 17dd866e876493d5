"""The Ray engine, which connects to a cluster, sends it the user's code, and keeps hosts running on it.

Start reading at `engine.py`, or at `shared.py` for actors that outlive their program. Nothing outside this
package imports Ray, and inside it only `internals.py` uses Ray's private modules.
"""

import importlib
import os

if "RAY_CLIENT_MODE" not in os.environ:  # importing Ray sets it, and the environment is the user's
    importlib.import_module("ray")
    os.environ.pop("RAY_CLIENT_MODE", None)
