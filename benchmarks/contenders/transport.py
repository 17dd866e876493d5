"""The connection to the model that every peer gets."""

import httpx2
import openai


def http_client() -> httpx2.AsyncClient:
    """The SDK's default transport scans its whole pool for each request, and aiohttp's does not."""
    return openai.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=0, keepalive_expiry=15))


def openai_client(url: str) -> openai.AsyncOpenAI:
    return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http_client(), timeout=None)
