"""Options and slash commands in version 2."""

from acphub.protocol.jsonrpc import Json
from acphub.protocol.options import options_of
from acphub.protocol.shapes import member, objects


def options(state: Json) -> list[Json]:
    """Version 1's `configOptions`, `modes` and `models`, as one list."""
    translated = []
    for option in options_of(state):
        fields = renamed(option.fields, "id", "configId")
        if "options" in fields:
            fields["options"] = [
                renamed(it, "group", "groupId") for it in objects(fields["options"])
            ]
        translated.append(fields)
    return translated


def commands(listed: object) -> list[Json]:
    return [
        command
        | {"type": "command"}
        | ({"input": {"type": "text"} | hint} if (hint := member(command, "input")) else {})
        for command in objects(listed)
    ]


def renamed(fields: Json, old: str, new: str) -> Json:
    return {new if key == old else key: value for key, value in fields.items()}
