"""Tools that use a client at the top of a module travel to Ray, though the client cannot be copied."""

import pytest
from callers import joining

CLIENTS = """
    import functools, os, threading
    from dataclasses import dataclass
    import elenco as e

    CALLS = []

    class Crm:
        def __init__(self, name):
            self.name, self.lock = name, threading.RLock()

        def customer(self) -> str:
            with self.lock:
                return self.name

        @e.tool(timeout=30)
        def decorated(self) -> str:
            CALLS.append(1)
            return f"{self.name} {calls()}"

        @e.tool
        @classmethod
        def kind(cls) -> str:
            return cls.__name__

    def calls():
        return len(CALLS)

    @dataclass(slots=True)
    class Services:
        crm: Crm

    class Settings:
        region = "unset"

        def where(self) -> str:
            return self.region

    @e.tool
    @functools.cache
    def cached() -> str:
        return crm.customer()

    crm, settings, late = Crm("top"), Settings(), None
    services, by_region = Services(Crm("attribute")), {"eu": Crm("entry")}
    inner = e.Agent("inner", model=e.ScriptedModel(e.call_tool("customer"), lambda p: p.results[0]),
                    tools=[Crm("inline").customer])
"""


async def test_every_way_to_reach_a_client(caller, cluster):
    caller.write("clients.py", CLIENTS)
    caller.write("shop.py", "from clients import Crm, crm\nown = Crm('elsewhere')")
    program = """
        import functools
        import clients, shop
        from clients import crm

        def use(client) -> str:
            return client.customer()

        def closing_over(client):
            return lambda: client.customer()

        @functools.lru_cache(8)
        def factorial(n=3) -> int:
            return n * factorial(n - 1) if n else 1

        class Till:
            @e.tool
            def total(self) -> str:
                return f"till {crm.name}"

        clients.settings.region = "changed"
        functions = [
            shop.crm.customer, shop.own.customer, clients.services.crm.customer,
            clients.by_region["eu"].customer,
            functools.partial(use, crm), closing_over(crm), lambda: crm.customer(), crm.decorated, crm.kind,
            clients.cached, factorial, Till().total, clients.settings.where,
        ]
        tools = [e.tool(each, name=f"t{number}") for number, each in enumerate(functions)]
        calls = [*(e.call_tool(each.name) for each in tools), e.call_tool("inner", task="go")]
        model = e.ScriptedModel(calls, lambda prompt: "\\n".join(prompt.results))
        clerk = e.Agent("clerk", model=model, tools=[*tools, clients.inner])
        print(e.run_sync(clerk, "go", address=sys.argv[1]).output)
    """
    assert await caller.run(program, cluster.address, **joining()) == [
        *("top", "elsewhere", "attribute", "entry", "top", "top", "top", "top 1", "Crm"),
        *("top", "6", "till top", "changed", "inline"),
    ]


@pytest.mark.parametrize("function", ["own.customer", "uses_it"])
async def test_a_client_in_the_script_is_named_with_what_to_do(caller, function):
    caller.write("clients.py", CLIENTS)
    caller.start(f"""
        from clients import Crm
        own = Crm("script")

        def uses_it() -> str:
            return own.customer()

        clerk = agent({function})
        e.run_sync(clerk, "go")
    """)
    _, _, error = await caller.finish()
    assert "Move `own = ...`" in error and "`from clients import own`" in error


async def test_a_client_that_an_import_does_not_create_is_named(caller, cluster):
    caller.write("clients.py", CLIENTS)
    program = """
        import clients
        clients.late = clients.Crm("late")
        e.run_sync(agent(clients.late.customer), "go", address=sys.argv[1])
    """
    caller.start(program, cluster.address, **joining())
    _, _, error = await caller.finish()
    assert "clients.late is a Crm in your program, but not on a host" in error
