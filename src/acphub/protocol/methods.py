"""What the hub, the fleet and the clients need to know about each method. The one table of it."""

from typing import Literal, NamedTuple

from acphub.protocol.jsonrpc import CANCEL_REQUEST


class Traits(NamedTuple):
    #: It changes nothing, so a read-only token may call it.
    reads: bool = False
    #: It is served on the Unix socket alone.
    local: bool = False
    #: For a peer's session, it is that peer's to answer.
    on_owner: bool = False
    #: The share level at which a peer may call it. None means never.
    share: Literal["read", "control"] | None = None
    #: It leaves the same state however often it runs, as all that only read do.
    idempotent: bool = False
    #: The member of `_meta.acphub` by which the hub knows a request that is sent again.
    key: Literal["turn", "key"] | None = None
    #: What it does to the caller's following of a session.
    stream: Literal["makes", "opens", "ends"] | None = None

    @property
    def is_repeatable(self) -> bool:
        return self.reads or self.idempotent or self.key is not None


_READS = Traits(reads=True)
_LOCAL = Traits(local=True)
_CONTROLS = Traits(on_owner=True, share="control")
_SETS = _CONTROLS._replace(idempotent=True)

TRAITS: dict[str, Traits] = {
    "initialize": _READS,
    CANCEL_REQUEST: Traits(share="control"),
    "authenticate": Traits(),
    "logout": Traits(),
    "providers/set": Traits(idempotent=True),
    "providers/disable": Traits(idempotent=True),
    "session/list": _READS,
    "session/new": Traits(share="control", key="key", stream="makes"),
    "session/fork": _CONTROLS._replace(key="key", stream="makes"),
    "session/load": Traits(reads=True, stream="opens"),
    "session/resume": Traits(reads=True, stream="opens"),
    "session/prompt": _CONTROLS._replace(key="turn"),
    "_session/steering": _CONTROLS._replace(key="turn"),
    "session/cancel": _CONTROLS,
    "session/set_mode": _SETS,
    "session/set_model": _SETS,
    "session/set_config_option": _SETS,
    "session/set_title": _SETS,
    "session/close": _CONTROLS._replace(stream="ends"),
    "session/delete": Traits(on_owner=True, idempotent=True, stream="ends"),
    # Sessions
    "_acphub/info": _READS,
    "_acphub/configure": Traits(on_owner=True, idempotent=True),
    "_acphub/submit": _CONTROLS._replace(key="turn"),
    "_acphub/queue": Traits(reads=True, on_owner=True, share="read"),
    "_acphub/withdraw": _CONTROLS,
    "_acphub/resume": _CONTROLS,
    "_acphub/brief": Traits(reads=True, on_owner=True, share="control"),
    "_acphub/pending": _READS,
    "_acphub/answer": Traits(share="control"),
    "_acphub/wait": _READS,
    "_acphub/watch": _READS,
    "_acphub/read": _READS,
    "_acphub/seen": _SETS,
    "_acphub/archive": Traits(idempotent=True),
    # Agents as clients
    "_acphub/caller": _READS,
    "_acphub/children/start": Traits(),
    "_acphub/children/prompt": Traits(),
    "_acphub/children/cancel": Traits(),
    # The hub
    "_acphub/ping": _READS,
    "_acphub/status": _READS,
    "_acphub/stop": Traits(),
    "_acphub/environment": Traits(local=True, idempotent=True),
    "_acphub/agents": _READS,
    "_acphub/login_command": _LOCAL,
    "_acphub/tokens/create": Traits(),
    "_acphub/tokens/list": Traits(idempotent=True),
    "_acphub/tokens/resume": Traits(idempotent=True),
    "_acphub/tokens/revoke": Traits(),
    # History
    "_acphub/import": Traits(idempotent=True),
    "_acphub/search": _READS,
    "_acphub/usage": _READS,
    "_acphub/erase": Traits(idempotent=True),
    "_acphub/export": _READS,
    # Changes. A peer needs `control` even to look, since files hold what no journal does.
    "_acphub/changes": _CONTROLS._replace(reads=True),
    "_acphub/diff": _CONTROLS._replace(reads=True),
    "_acphub/undo": _CONTROLS,
    "_acphub/apply": _CONTROLS,
    # The fleet
    "_acphub/fleet/join": _LOCAL,
    "_acphub/fleet/share": _LOCAL,
    "_acphub/fleet/leave": _LOCAL,
    "_acphub/fleet/status": _READS,
    "_acphub/fleet/peers": _READS,
    "_acphub/fleet/history": Traits(share="read"),
    # The page
    "_acphub/view/link": Traits(),
    "_acphub/view/folders": Traits(),
    "_acphub/view/sessions": _READS,
    "_acphub/view/changed": _READS,
    "_acphub/view/window": _READS,
    "_acphub/view/next": _READS,
    "_acphub/view/card": _READS,
    "_acphub/view/body": _READS,
    "_acphub/view/text": _READS,
    "_acphub/view/highlight": _READS,
    "_acphub/view/question": _READS,
    "_acphub/view/turn": _READS,
    "_acphub/view/export": _READS,
    # These change only what the caller's own device is told, so a read-only token may call them.
    "_acphub/push/key": _READS,
    "_acphub/push/subscribe": _READS,
    "_acphub/push/unsubscribe": _READS,
    "_acphub/push/test": _READS,
    "_acphub/push/attention": _READS,
    "_acphub/view/prompt": _READS,
}


def traits_of(method: str | None) -> Traits:
    """An agent's own method has none."""
    return TRAITS.get(method or "") or Traits()
