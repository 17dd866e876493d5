"""Many sessions on four hosts, against a server that enforces a quota. README.md has the method."""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import deque
from typing import NamedTuple

from aiohttp import web

import elenco

HOSTS = 4


class Round(NamedTuple):
    kind: str
    limit: int
    reply_tokens: tuple[int, int] = (10, 300)
    reply_seconds: tuple[float, float] = (0.5, 1.5)
    share: float = 1  # of the quota, that the server really allows


#: Each has one limit, and takes 2,000 sessions about two minutes.
ROUNDS = {
    "calls": Round("max_concurrency", 40),
    "requests": Round("requests_per_minute", 2_400),
    "tokens": Round("tokens_per_minute", 1_000_000),
    "long-replies": Round("tokens_per_minute", 5_000_000, (500, 6_000), (5, 15)),
    "limit-too-high": Round("requests_per_minute", 2_400, share=0.8),
}


class Server:
    """Refuses a call that would pass its limit in any 60 s, and keeps its own books."""

    def __init__(self, round: Round) -> None:
        self.round, self.kind, self.limit = round, round.kind, round.limit * round.share
        self.calls = self.refused = self.in_flight = self.tokens = 0
        self.used = self.first = self.last = 0.0
        self._minute: deque[tuple[float, int]] = deque()
        self._dice = random.Random(1)

    async def complete(self, request: web.Request) -> web.Response:
        messages = (await request.json())["messages"]
        # Tokens are not counted as Elenco estimates them.
        read, written = len(str(messages)) // 3, self._dice.randint(*self.round.reply_tokens)
        now, seconds = time.monotonic(), self._dice.uniform(*self.round.reply_seconds)
        self.calls += 1
        self.first, self.last = self.first or now, now
        while self._minute and self._minute[0][0] <= now - 60:
            self._minute.popleft()
        amount = read + written if self.kind == "tokens_per_minute" else 1
        at_once = self.kind == "max_concurrency"
        if amount + (self.in_flight if at_once else sum(each for _, each in self._minute)) > self.limit:
            self.refused += 1
            error = {"message": "Rate limit reached.", "code": "rate_limit_exceeded"}
            return web.json_response({"error": error}, status=429, headers={"Retry-After": "1"})
        self._minute.append((now, amount))
        self.used += seconds if at_once else amount * 60
        self.tokens += read + written
        self.in_flight += 1
        await asyncio.sleep(seconds)
        self.in_flight -= 1
        call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
        message = {"content": "Done."} if messages[-1]["role"] == "tool" else {"tool_calls": [call]}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return web.json_response({"choices": [{"message": message}], "usage": usage})


async def lookup() -> str:
    """Look something up."""
    return "found"


async def measure(name: str, sessions: int, folder: str) -> bool:
    server = Server(ROUNDS[name])
    app = web.Application()
    app.router.add_post("/chat/completions", server.complete)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    model = elenco.OpenAIModel("m", base_url=url, api_key="none", **{server.kind: server.round.limit})
    agent = elenco.Agent("clerk", model=model, tools=[lookup], replicas=HOSTS)
    dice = random.Random(2)
    async with elenco.Runtime(agent, store=f"sqlite:///{folder}/{name}.db") as rt:
        results = await asyncio.gather(*(rt.run("word " * dice.randint(10, 280)) for _ in range(sessions)))
    await runner.cleanup()
    use, refused = server.used / server.limit / (server.last - server.first), server.refused / server.calls
    failed = sum(result.status != "completed" for result in results)
    agree = server.tokens == sum(each.usage.input_tokens + each.usage.output_tokens for each in results)
    print(
        f"| {name} | `{server.kind}={server.round.limit:_}` | {server.last - server.first:.0f} | {use:.1%} | "
        f"{server.refused} of {server.calls:,} | {failed} | {'yes' if agree else 'NO'} |",
        flush=True,
    )
    return use >= 0.9 and refused < 0.01 and not failed and agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=2000)
    parser.add_argument("--only", choices=ROUNDS, nargs="+", default=list(ROUNDS))
    options = parser.parse_args()
    print(
        "| Round | Quota | Seconds | Used | Calls refused | Runs failed | Token counts agree |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        met = [asyncio.run(measure(k, options.sessions, folder)) for k in options.only]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
