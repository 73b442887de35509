"""Checking messages against ACP's official schema, wherever the kit has it."""

import json
from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.support.kit import KIT

SCHEMA = KIT / "sdk/node_modules/@agentclientprotocol/sdk/schema"


@cache
def _validators(version):
    """By (method, is_response)."""
    if not (path := SCHEMA / f"v{version}/schema.unstable.json").exists():
        return {}
    definitions = json.loads(path.read_text())["$defs"]
    names = {
        (body["x-method"], name.endswith("Response")): name
        for name, body in definitions.items()
        if "x-method" in body
    }
    return {
        key: Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{name}"})
        for key, name in (names | {("error", True): "Error"}).items()
    }


def check(message, answers=None, version=1):
    """Assert that a message is valid. `answers` is the method that a response belongs to."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        key, body = (message["method"], False), message.get("params")
    elif "error" in message:
        key, body = ("error", True), message["error"]
    else:
        key, body = (answers, True), message["result"]
    if validator := _validators(version).get(key):
        fault = best_match(validator.iter_errors(body))
        assert fault is None, (
            f"{key[0]} breaks the schema at {fault.json_path}: {fault.message[:300]}"
        )
