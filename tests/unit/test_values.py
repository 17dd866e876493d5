import collections
import enum
import sys
import threading
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

import elenco as e
from elenco.actors.models.chat import as_text
from elenco.actors.protocol import tables, values
from elenco.actors.protocol.failures import Failure


class Colour(enum.StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Box:
    content: object


class Invoice(BaseModel):
    total: int = Field(alias="Total")
    due: datetime


keys = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.integers(2**64, 2**200), st.binary(), st.uuids()),
    *(st.text(st.characters()), st.dates(), st.times(), st.timedeltas(), st.decimals(allow_nan=False)),
    *(st.datetimes(timezones=st.sampled_from([None, UTC])), st.floats(allow_nan=False), st.just(Colour.RED)),
)
anything = st.recursive(
    keys | st.sets(keys) | st.frozensets(keys),
    lambda inner: st.one_of(
        st.lists(inner),
        st.tuples(inner, inner),
        st.builds(Box, inner),
        st.dictionaries(keys | st.tuples(keys), inner),
    ),
    max_leaves=12,
)


@given(anything)
def test_a_value_comes_back_equal_and_of_its_type(value):
    back = values.decode(values.encode(value))
    assert back == value and type(back) is type(value)


@given(anything)
def test_the_state_actor_can_rewrite_a_value_without_knowing_its_types(value):
    assert values.decode(values.encode([values.decode_opaque(values.encode(value))])) == [value]


@pytest.mark.parametrize(
    ("value", "back"),
    [
        (Invoice(Total=3, due=datetime(2030, 1, 1)), Invoice(Total=3, due=datetime(2030, 1, 1))),
        (collections.Counter("aa"), {"a": 2}),
        (collections.deque([1]), [1]),
        (range(2), [0, 1]),
        ({"a": 1}.keys(), {"a"}),
        ({"a": 1}.values(), [1]),
        (Path("a/b"), Path("a/b")),
        ("\ud800", "\ud800"),
    ],
)
def test_what_programs_ordinarily_return(value, back):
    assert values.decode(values.encode(value)) == back


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ("c709109292a161a162920102", tables.Row.of(["a", "b"], [1, 2])),
        ("c70e119491a16191a47965617291910190", tables.Table.of(["a"], [[1]], ["year"])),
        ("c711129381a1610191a463697479a5746f74616c", tables.Series({"a": 1}, ["city"], "total")),
        ("c713139381a16181000191a46369747991a479656172", tables.Frame({"a": {0: 1}}, ["city"], ["year"])),
    ],
)
def test_a_stored_table_stays_readable(stored, value):
    back = values.decode(bytes.fromhex(stored))
    assert (type(back), back, vars(back)) == (type(value), value, vars(value))


def test_a_secret_field_is_not_stored():
    class Login(BaseModel):
        password: SecretStr

    assert b"hunter2" not in values.encode(Login(password="hunter2"))


def test_what_cannot_be_stored_is_named():
    in_list, in_box = [], Box([])
    in_list.append(in_list)
    in_box.content.append(in_box)
    for value, fact in [({"a": threading.Lock()}, "lock"), (in_list, "recursion"), (in_box, "holds itself")]:
        with pytest.raises(e.BadValue, match=f"the answer cannot be stored: .*{fact}"):
            values.encode(value, "the answer")
    with pytest.raises(e.BadValue, match="the limit is 16,777,216"):
        values.encode("x" * values.MAX_BYTES)


def test_an_instance_survives_a_new_field_and_is_plain_data_where_its_class_is_missing(monkeypatch):
    def define(*fields):
        values._classes.pop("types:Parcel", None)
        cls = make_dataclass("Parcel", fields)
        cls.__module__ = "types"
        monkeypatch.setattr(sys.modules["types"], "Parcel", cls, raising=False)
        return cls

    stored = values.encode(define("kilos")(2))
    grown = define("kilos", ("tags", list, field(default_factory=list)))
    assert values.decode(stored) == grown(2, [])
    define("kilos", "owner")
    assert values.decode(stored) == {"kilos": 2}
    assert values.decode(stored.replace(b"Parcel", b"Absent")) == {"kilos": 2}


def test_an_error_of_any_text_can_be_stored():
    error = Failure.of(ValueError("\udcff" + "x" * 10**6), "a/b").error()
    assert isinstance(error, e.ActorError) and str(error).startswith("a/b: ValueError: \\udcff")
    assert len(str(error).encode()) < 5000


def test_a_named_tuple_keeps_its_names_and_a_model_with_a_hidden_field_stays_readable():
    class User(BaseModel):
        name: str
        password: str = Field(exclude=True)

    point = collections.namedtuple("Point", "x y")(1, 2)
    assert as_text(values.decode(values.encode(point))) == '{"x":1,"y":2}'
    assert values.decode(values.encode(User(name="a", password="b"))) == {"name": "a"}
