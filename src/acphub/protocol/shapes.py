"""Reading someone else's JSON, which may not have the shape that it should."""

from collections.abc import Mapping
from typing import Any

from acphub.protocol.jsonrpc import Json


def member(value: Any, *path: str) -> Json:
    """The object at `path`, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    """The objects in what should be a list of them."""
    return [it for it in value if isinstance(it, dict)] if isinstance(value, list) else []


def pairs(values: Mapping[str, str]) -> list[Json]:
    """Variables or headers, as ACP lists them."""
    return [{"name": name, "value": value} for name, value in values.items()]
