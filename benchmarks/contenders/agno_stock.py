"""Agno as installed: its own HTTP client, and Python's event loop and garbage collector."""

import asyncio
from functools import partial

from contenders import serve
from contenders.agno import desk

if __name__ == "__main__":
    serve(partial(desk, tuned=False), ["agno", "openai"], asyncio.run)
