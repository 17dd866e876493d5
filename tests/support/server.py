"""A model server on loopback, whose answers the test supplies."""

import inspect
import json

from aiohttp import web

import elenco as e


def completion(content=None, *calls, finish="stop", usage=None, **extra):
    """A whole reply. Each call is (id, name, arguments)."""
    made = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in calls]
    message = {"role": "assistant", "content": content, "tool_calls": made or None, **extra}
    usage = usage or {"prompt_tokens": 7, "completion_tokens": 3}
    return web.json_response({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


def events(*chunks):
    lines = (chunk if isinstance(chunk, str) else json.dumps(chunk, ensure_ascii=False) for chunk in chunks)
    return web.Response(text="".join(f"data: {line}\n\n" for line in lines), content_type="text/event-stream")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def refusal(status, message, code=None, **headers):
    return web.json_response({"error": {"message": message, "code": code}}, status=status, headers=headers)


class ModelServer:
    def __init__(self, tls=None):
        self._tls = tls
        self.bodies, self.headers, self.paths = [], [], []
        self.in_flight = 0
        self._answers = []

    def model(self, *answers, name="test", **options):
        """A model that gets these responses in turn. The last one repeats, so it should be a function."""
        self._answers = list(answers)
        return e.OpenAIModel(name, **{"base_url": self.url, "api_key": "sk-test-key", **options})

    async def _serve(self, request):
        self.bodies.append(body := await request.json())
        self.headers.append(request.headers)
        self.paths.append(request.path_qs)
        answer = self._answers[min(len(self.bodies), len(self._answers)) - 1]
        self.in_flight += 1
        try:
            answer = answer(body) if inspect.isfunction(answer) else answer
            return await answer if inspect.isawaitable(answer) else answer
        finally:
            self.in_flight -= 1

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
