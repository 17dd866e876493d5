"""A tool's arguments or a typed answer, made from a JSON schema and a message."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from elenco.cluster.devtools.mock_model.choices import choose

MAX_DEPTH = 8  # a schema can refer to itself
_UNBOUNDED = 10**400  # past any float, in place of a bound

Schema = Mapping[str, Any]

#: Each takes a number from 1, by which the items of a set differ.
_FORMATS = {
    "date": "2{:03}-01-01",
    "date-time": "2{:03}-01-01T00:00:00Z",
    "time": "00:00:{:02}",
    "duration": "PT{}S",
    "email": "someone{}@example.com",
    "uri": "https://example.com/{}",
    "uuid": "00000000-0000-4000-8000-{:012}",
    **{f"uuid{version}": f"00000000-0000-{version}000-8000-{{:012}}" for version in range(1, 9)},
    **dict.fromkeys(("ipv4", "ipvanyaddress"), "192.0.2.{}"),
    "ipv6": "2001:db8::{}",
}


def arguments_for(schema: Schema, message: str, seed: int = 0) -> dict[str, Any]:
    """A value for each required argument. A `pattern` is followed only by way of `examples`."""
    return _Filler(message, schema.get("$defs", {}), seed).properties(schema, depth=0)


def value_for(schema: Schema, message: str, seed: int = 0) -> Any:
    """A value that fits the schema, made from the message."""
    return _Filler(message, schema.get("$defs", {}), seed).value("", schema, depth=0)


@dataclass(frozen=True)
class _Filler:
    message: str
    definitions: Mapping[str, Schema]
    seed: int
    variant: int = 0  # each gives another value, as far as the schema has them

    def properties(self, schema: Schema, depth: int) -> dict[str, Any]:
        known = schema.get("properties", {})
        return {name: self.value(name, known.get(name, {}), depth + 1) for name in schema.get("required", ())}

    def value(self, name: str, schema: Schema, depth: int) -> Any:
        match schema:
            case _ if depth > MAX_DEPTH:
                return None
            case {"$ref": reference}:
                return self.value(name, self.definitions.get(reference.rpartition("/")[2], {}), depth + 1)
            case {"const": constant}:
                return constant
            case {"enum": [_, *_] as options} | {"examples": [_, *_] as options}:
                chosen = options.index(choose(options, self.message, self.seed))
                return options[(chosen + self.variant) % len(options)]
            case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
                return self.value(name, first, depth + 1)
            case {"type": [first, *_]}:
                return self.value(name, {**schema, "type": first}, depth)
            case {"type": "object"}:
                return self.properties(schema, depth)
            case {"type": "array"}:
                apart = bool(schema.get("uniqueItems"))
                return [
                    replace(self, variant=self.variant + number * apart).value(name, item, depth + 1)
                    for number, item in enumerate(_items(schema, depth))
                ]
            case {"type": "integer" | "number"}:
                return _number(schema, self.variant)
            case {"type": "boolean"}:
                return not self.variant % 2
            case {"type": "null"}:
                return None
            case {"format": format} if format in _FORMATS:
                return _FORMATS[format].format(self.variant + 1)
            case _:
                text = f"{self.variant or ''}{self.text(name)}"
                return text.ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]

    def text(self, name: str) -> str:
        """For an id, the first word with a digit in it. For anything else, the whole message."""
        words = re.findall(r"[\w-]+", self.message) if name.rpartition("_")[2] == "id" else []
        return next((word for word in words if any(map(str.isdigit, word))), self.message)


def _items(schema: Schema, depth: int) -> list[Schema]:
    least = schema.get("minItems", 0)
    count = max(least, 1) if depth < MAX_DEPTH // 2 else least  # an empty list ends a recursive type
    return list(schema.get("prefixItems") or [schema.get("items", {})] * count)


def _number(schema: Schema, variant: int) -> float:
    """The multiple of a step that is nearest to 1 within the bounds."""
    low = schema.get("minimum", schema.get("exclusiveMinimum", -_UNBOUNDED))
    high = schema.get("maximum", schema.get("exclusiveMaximum", _UNBOUNDED))
    low, high, whole = Fraction(str(low)), Fraction(str(high)), schema["type"] == "integer"
    step = Fraction(str(schema.get("multipleOf", 1 if whole else min(1, (high - low) / 100))))
    if not step:
        return float(low)
    first = low // step + 1 if "exclusiveMinimum" in schema else math.ceil(low / step)
    last = math.ceil(high / step) - 1 if "exclusiveMaximum" in schema else high // step
    times = min(max(math.ceil(1 / step), first), last) + variant
    value = step * (times if times <= last else last - variant)
    return int(value) if whole else float(value)
