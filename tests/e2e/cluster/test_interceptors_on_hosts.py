"""A user's interceptors reach Ray's hosts, and their settings are part of an app's version."""

import os
import threading
from dataclasses import dataclass

import pytest
from callers import joining
from support.scripts import saying

import elenco as e
from elenco.cluster.runtime.engines.ray.versions import fingerprint


class Plain(e.Interceptor):
    def __init__(self, tag):
        self.tag = tag


class Slotted(e.Interceptor):
    __slots__ = ("tag",)

    def __init__(self, tag):
        self.tag = tag


@dataclass
class Data(e.Interceptor):
    tag: str


@dataclass(frozen=True, slots=True)
class FrozenData(e.Interceptor):
    tag: str


async def test_an_interceptor_defined_in_a_test_runs_in_the_hosts_process(on_ray):
    class Locating(e.Interceptor):
        async def step(self, call, proceed):
            return [await proceed(call), os.getpid()]

    @e.actor
    async def worker(ctx, message):
        return await ctx.step("locate", os.getpid)

    async with on_ray(worker, interceptors=[Locating()]) as rt:
        step_pid, interceptor_pid = (await rt.run("go")).output
    assert step_pid == interceptor_pid != os.getpid()


async def test_interceptors_defined_in_a_script_keep_their_settings_and_order_on_a_host(caller, cluster):
    program = """
        from dataclasses import dataclass

        @dataclass(frozen=True, slots=True)
        class Tagging(e.Interceptor):
            tag: str

            async def tool_call(self, call, proceed):
                return f"{self.tag}({await proceed(call)})"

        def ping() -> str:
            return "pong"

        tags = [Tagging("outer"), Tagging("inner")]
        print(e.run_sync(agent(ping), "go", address=sys.argv[1], interceptors=tags).output)
    """
    assert await caller.run(program, cluster.address, **joining()) == ["outer(inner(pong))"]


async def test_an_interceptor_that_cannot_be_pickled_is_named(on_ray):
    runtime = on_ray(saying("clerk"), interceptors=[Data("fine"), Plain(threading.Lock())])
    message = r"^Runtime: the interceptor Plain cannot be sent to another process: .*lock.*inside its methods"
    with pytest.raises(e.DefinitionError, match=message):
        await runtime.__aenter__()


@pytest.mark.parametrize("kind", [Plain, Slotted, Data, FrozenData])
def test_an_interceptors_settings_are_part_of_the_version(kind):
    root = saying("clerk")

    def version(tag):
        return fingerprint(root, e.Runtime(root, interceptors=[kind(tag)])._spec, None)

    assert version("a") == version("a") != version("b")
