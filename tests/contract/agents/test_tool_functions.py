"""The ordinary ways of writing a Python function all make a tool."""

import enum
import functools
import importlib
import json
import sys
import textwrap
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, Optional

import pytest
from pydantic import Field
from support.scripts import calling
from typing_extensions import Doc

import elenco as e
from elenco.actors.api.callbacks import Callback
from elenco.actors.tools.tool import Tool


def tool_of(function):
    [made] = e.Agent("clerk", model=calling(), tools=[function]).tools.values()
    return made


def properties(function):
    return tool_of(function).spec.parameters["properties"]


async def call(function, **arguments):
    made = tool_of(function)
    return await made.invoke({e.Context: "the context"}, made.parse(json.dumps(arguments)))


@pytest.fixture
def module(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "typed_shop.py").write_text(
            "from __future__ import annotations\n" + textwrap.dedent(source)
        )
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("typed_shop")

    yield load
    sys.modules.pop("typed_shop", None)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


guarded = e.tool(approval=True, timeout=5)


class Till:
    shop = "any"

    def __init__(self, shop):
        self.shop = shop

    @guarded
    def plain(self, n: int):
        return self.shop, n

    @guarded
    async def awaited(self, n: int):
        return self.shop, n

    @guarded
    @logged
    async def above_a_decorator(self, n: int):
        return self.shop, n

    @logged
    @guarded
    def below_a_decorator(self, n: int):
        return self.shop, n

    @guarded
    @functools.cache  # noqa: B019
    def cached(self, n: int):
        return self.shop, n

    @guarded
    def typed_further_down(self, n: "Count"):
        return self.shop, n

    @guarded
    @classmethod
    def above_classmethod(cls, n: int):
        return cls.shop, n

    @classmethod
    @guarded
    def below_classmethod(cls, n: int):
        return cls.shop, n

    @guarded
    @staticmethod
    def above_staticmethod(n: int):
        return "none", n

    @staticmethod
    @guarded
    def below_staticmethod(n: int):
        return "none", n


Count = int


class Kiosk(Till):
    shop = "kiosk"


@pytest.mark.parametrize(
    ("name", "shop"),
    [
        *((name, "north") for name in ("plain", "awaited", "above_a_decorator", "below_a_decorator")),
        *((name, "north") for name in ("cached", "typed_further_down")),
        *((f"{order}_classmethod", "kiosk") for order in ("above", "below")),
        *((f"{order}_staticmethod", "none") for order in ("above", "below")),
    ],
)
async def test_a_decorated_method_is_bound_and_keeps_its_options(name, shop):
    method, _ = getattr(Kiosk("north"), name), getattr(Kiosk("south"), name)
    made = tool_of(method)
    assert (made.name, bool(made.approval), made.on_crash, made.timeout) == (name, True, "pause", 5)
    assert await call(method, n="1") == (shop, 1)


def test_a_decorated_method_can_still_be_called():
    till = Till("north")
    assert till.plain(1) == Till.plain(till, n=1) == ("north", 1)
    assert Till.above_classmethod(1) == Till.below_classmethod(1) == ("any", 1)


async def test_a_partial_of_a_tool_keeps_its_approval():
    @guarded
    def pay(key: str, n: int):
        return key, n

    for function in (functools.partial(pay, "north"), functools.partial(Till.plain, Till("north"))):
        assert tool_of(function).approval and await call(function, n=1) == ("north", 1)
    assert e.tool(e.tool(Till("north").cached.function), approval=True).on_crash == "pause"


def find(shop, n: int):
    """Find an order.

    Args:
        n: Its number.
    """
    return shop, n


def with_shop(function):
    @functools.wraps(function)
    def wrapper(n):
        return function("north", n)

    return wrapper


@dataclass
class Finder:
    async def __call__(self, n: "Count"):
        """Find an order.

        Args:
            n: Its number.
        """
        return "north", n


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (functools.partial(find, "north"), "find"),
        (functools.partial(logged(find), shop="north"), "find"),
        (functools.partial(functools.lru_cache(find), "north"), "find"),
        (functools.update_wrapper(functools.partial(find, "north"), find), "find"),
        (with_shop(find), "find"),
        (Finder(), "Finder"),
    ],
)
async def test_a_wrapped_function_shows_only_what_is_left_to_fill(function, name):
    spec = tool_of(function).spec
    assert (spec.name, spec.description) == (name, "Find an order.")
    assert properties(function) == {"n": {"type": "integer", "description": "Its number."}}
    assert await call(function, n=1) == ("north", 1)


def test_a_tool_without_a_docstring_is_given_none_of_pythons():
    class Bare:
        def __call__(self): ...

        @e.tool
        def parse(self): ...

    for function in (Bare(), Bare().parse, e.tool(e.tool(functools.partial(double, 1)))):
        assert tool_of(function).spec.description == ""


class Speed(enum.Enum):
    FAST = "fast"


async def test_a_description_in_an_annotation_reaches_the_model():
    def ship(
        a: Annotated[str, "A"],
        b: Annotated[int, Field(description="B", ge=1)],
        c: Annotated[Speed, Doc("C")],
        d: Annotated[Literal["x", "y"], "D"] | None = None,
        f: "Annotated[str, 'F']" = "",
        g: list[int] = Field(default_factory=list, description="G"),  # noqa: B008
    ):
        return c, d, g

    assert "".join(each["description"] for each in properties(ship).values()) == "ABCDFG"
    assert await call(ship, a="", b=1, c="fast") == (Speed.FAST, None, [])


async def test_names_imported_only_for_type_checking(module):
    shop = module("""
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            import datetime as dt
            from decimal import Decimal
            from not_installed import Client, Receipt
            from elenco import Context as Ctx

        def pay(client: Client, run: Ctx | None, sums: list[Decimal], day: dt.date) -> Receipt:
            return run, sums, day
    """)
    paid = await call(functools.partial(shop.pay, None), sums=["1.10"], day="2030-01-02")
    assert paid == ("the context", [Decimal("1.10")], date(2030, 1, 2))
    with pytest.raises(
        e.DefinitionError, match="parameter 'client' of tool 'pay': No module named 'not_inst"
    ):
        tool_of(shop.pay)


async def test_postponed_annotations_see_local_and_nested_classes(module):
    shop = module("""
        import enum
        from datetime import date
        import elenco as e

        def make():
            class Size(enum.Enum):
                S = "s"

            class Shop:
                @e.tool
                def order(self, size: Size):
                    return size.name

            def order(size: Size):
                return size.name

            def convert(size: Size):
                return Size(size).name

            return e.tool(order), Shop().order, convert

        class Diary:
            class Kind(enum.Enum):
                S = "s"

            def date(self, size: Kind, on: date | None = None):
                return size.name
    """)
    for function in (*shop.make(), shop.Diary().date):
        assert await call(function, size="s") == "S"


@dataclass
class Context:
    topic: str


def with_annotation(annotation):
    def function(value: str, other=None):
        return other

    function.__annotations__["other"] = annotation
    return function


@pytest.mark.parametrize(
    "annotation",
    [
        e.Context | None,
        Annotated[e.Context | None, "The run"],
        Optional["elenco.Context"],  # noqa: F821
        "elenco.Context | None",
        "Annotated[Optional['elenco.Context'], 'The run']",
    ],
)
async def test_the_context_is_recognised_however_it_is_written(annotation):
    function = with_annotation(annotation)
    assert await call(function, value="") == "the context"
    assert await Callback("step", function, "a value")("the context", "") == "the context"


@pytest.mark.parametrize("annotation", ["Annotated[str, 'Context for it']", "Literal['Context']"])
async def test_the_word_context_in_an_annotation_is_not_the_context(annotation):
    function = with_annotation(annotation)
    assert await call(function, value="", other="Context") == "Context"
    assert await Callback("step", function, "a value")("the context", "") is None


async def test_a_class_of_the_users_may_be_called_context():
    assert await call(with_annotation("Context"), value="", other={"topic": "tea"}) == Context("tea")


async def test_a_default_gives_its_type_and_a_bare_ctx_needs_none():
    def search(ctx, anything: Any, limit=10, exact=False):
        return ctx, limit

    assert [each.get("type") for each in properties(search).values()] == [None, "integer", "boolean"]
    assert await call(search, anything=[], limit="5") == ("the context", 5)


def double(amount): ...
def page(after=None): ...


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: double, "'amount' of tool 'double' has no type. Write it, as in `amount: str`"),
        (lambda: page, "'after' of tool 'page' has no type"),
        (lambda: Tool(lambda n: n, name="same"), r"A lambda cannot have one, so write `def same\(n"),
        (lambda: Till.plain, "Take the method from an instance"),
        (lambda: e.tool(Finder.__call__), "Take the method from an instance"),
    ],
)
def test_a_parameter_without_a_type_is_refused(make, message):
    with pytest.raises(e.DefinitionError, match=message):
        tool_of(make())


async def test_an_approval_on_dunder_call_holds_for_the_object(inline, tally):
    class Refund:
        @e.tool(name="refund", approval=True)
        def __call__(self, cents: int) -> str:
            tally.add("paid")
            return "paid"

    model = e.ScriptedModel(e.call_tool("refund", cents=5), "ok")
    async with inline(e.Agent("a", model=model, tools=[Refund()])) as rt:
        run = await rt.start("go")
        (pause,) = (await run.result()).pauses
        assert not tally.entries
        await run.answer(pause.id)
        assert ((await run.result()).output, tally.entries) == ("ok", ["paid"])
