"""Which dialect a client speaks."""

from acphub.dialects.base import Dialect
from acphub.dialects.v1 import Version1
from acphub.dialects.v2.dialect import Version2
from acphub.protocol.jsonrpc import Json
from acphub.protocol.shapes import member


def dialect_of(initialize: Json) -> Dialect:
    """By the parameters of its `initialize`. One that takes events reads the journal itself."""
    if member(initialize, "_meta", "acphub").get("events") is True:
        return Dialect()
    asked = initialize.get("protocolVersion")
    # Without `info`, the request is in version 1's form, whatever number it has.
    if isinstance(asked, int) and asked >= Version2.version and member(initialize, "info"):
        return Version2()
    return Version1(initialize)
