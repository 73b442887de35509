"""Time zones by name."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from acphub.protocol.jsonrpc import Code, RpcError


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise RpcError(
            Code.INVALID_PARAMS,
            f"There is no time zone {name[:80]!r}. Give an IANA name, such as Europe/Paris or UTC.",
        ) from None
