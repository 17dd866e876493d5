"""A tool's arguments or a typed answer, made from a JSON schema and a message."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from elenco.cluster.simulated.choices import choose

MAX_DEPTH = 8  # a schema can refer to itself

Schema = Mapping[str, Any]

_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def arguments_for(schema: Schema, message: str, seed: int = 0) -> dict[str, Any]:
    """A value for each required argument. A `pattern` is followed only by way of `examples`."""
    return _Filler(message, schema.get("$defs", {}), seed).properties(schema, depth=0)


def value_for(schema: Schema, message: str, seed: int = 0) -> Any:
    return _Filler(message, schema.get("$defs", {}), seed).value("", schema, depth=0)


@dataclass(frozen=True)
class _Filler:
    message: str
    definitions: Mapping[str, Schema]
    seed: int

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
                return choose(options, self.message, self.seed)
            case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
                return self.value(name, first, depth + 1)
            case {"type": [first, *_]}:
                return self.value(name, {**schema, "type": first}, depth)
            case {"type": "object"}:
                return self.properties(schema, depth)
            case {"type": "array"}:
                return [self.value(name, item, depth + 1) for item in _items(schema, depth)]
            case {"type": "integer" | "number"}:
                return _number(schema)
            case {"type": "boolean"}:
                return True
            case {"type": "null"}:
                return None
            case {"format": format} if format in _FORMATS:
                return _FORMATS[format]
            case _:
                return self.text(name).ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]

    def text(self, name: str) -> str:
        """For an id, the first word with a digit in it. For anything else, the whole message."""
        words = re.findall(r"[\w-]+", self.message) if name.rpartition("_")[2] == "id" else []
        return next((word for word in words if any(map(str.isdigit, word))), self.message)


def _items(schema: Schema, depth: int) -> list[Schema]:
    least = schema.get("minItems", 0)
    count = max(least, 1) if depth < MAX_DEPTH // 2 else least  # an empty list ends a recursive type
    return list(schema.get("prefixItems") or [schema.get("items", {})] * count)


def _number(schema: Schema) -> float:
    """1, or a number within the bounds if they leave 1 out."""
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    if schema["type"] == "integer":
        low, high = low + ("exclusiveMinimum" in schema), high - ("exclusiveMaximum" in schema)
        return int(min(max(1, low), high))
    if low < 1 < high:
        return 1
    return float(low + 1 if high == math.inf else high - 1 if low == -math.inf else (low + high) / 2)
