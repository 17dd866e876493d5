"""The two settings that every example reads."""

import os

from elenco import ScriptedModel, run_sync


def model(*script):
    """The model that ELENCO_MODEL names, such as openai:gpt-5-mini, or else one that follows the script."""
    return os.environ.get("ELENCO_MODEL") or ScriptedModel(*script)


def ask(root, message):
    """One run, on Ray unless ELENCO_ENGINE=inline."""
    return run_sync(root, message, engine=os.environ.get("ELENCO_ENGINE") or "ray")
