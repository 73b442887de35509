"""One client: who it is, what it declared, and the ways to send it something."""

import secrets
from collections.abc import Callable, Mapping

from msgspec import UNSET, Raw

from acphub.dialects.choice import dialect_of
from acphub.hub.clients.rendering import View
from acphub.hub.clients.subscription import Subscription
from acphub.protocol import jsonrpc
from acphub.protocol.jsonrpc import Code, Envelope, ErrorObject, Json, RequestId
from acphub.protocol.logins import Logins
from acphub.protocol.notices import PROBLEM
from acphub.protocol.standin import bounded
from acphub.store.records import Record
from acphub.transport.outbox import Outbox
from acphub.transport.visitor import Visitor


class Connection:
    """Every request to the client gets one reply: the client's own, or an error at `close`."""

    def __init__(self, visitor: Visitor, outbox: Outbox) -> None:
        self.visitor = visitor
        self.outbox = outbox
        # What `initialize` sets.
        self.agent = visitor.agent
        self.label = visitor.grant.name
        #: Only a local client can give one.
        self.environment: Mapping[str, str] | None = None
        self.initialize_params: Json = {}
        #: By agent, for each process of it that this client comes to need.
        self.logins: dict[str, Logins] = {}
        self.view = View(packets=False, events=False)
        self.dialect = dialect_of({})
        self.answers_asks = not visitor.grant.read_only
        #: False for calls made inside the hub, which want a response and no stream.
        self.follows = True
        #: By session id. Each session's `Followers` adds and removes its own.
        self.subscriptions: dict[str, Subscription] = {}
        #: Called once, when the connection is over.
        self.on_close: list[Callable[[], object]] = []
        self.is_closed = False
        self._awaited: dict[RequestId, Callable[[Envelope], object]] = {}

    @property
    def capabilities(self) -> Json:
        found: Json = self.initialize_params.get("clientCapabilities") or {}
        return found

    @property
    def is_stock(self) -> bool:
        """It knows ACP alone, as an editor does, and sees none of the hub's events."""
        return self.follows and not self.view.events

    @property
    def is_editor(self) -> bool:
        """A stock client that has greeted the hub. A command that makes one call has not."""
        return self.is_stock and bool(self.initialize_params)

    def logins_for(self, agent: str | None) -> Logins:
        return self.logins.get(agent or "", ())

    def reaches(self, record: Record) -> bool:
        """An editor's entry for one agent knows no other agent's sessions."""
        is_bound = self.is_editor and self.agent is not None
        return not is_bound or record.agent == self.agent or record.id in self.subscriptions

    @property
    def held_bytes(self) -> int:
        """The size of the messages that wait for their places in its streams."""
        return sum(each.held_bytes for each in self.subscriptions.values())

    def request(
        self, method: str, params: Raw, on_reply: Callable[[Envelope], object]
    ) -> tuple[RequestId, bytes]:
        """Prepare a request to the client. The caller sends the line."""
        request_id = f"hub-{secrets.token_hex(8)}"
        self._awaited[request_id] = on_reply
        return request_id, bounded(jsonrpc.request(request_id, method, params))

    def take_response(self, response: Envelope) -> bool:
        """Whether it answered a `request`."""
        assert response.id is not UNSET
        if on_reply := self._awaited.pop(response.id, None):
            on_reply(response)
        return on_reply is not None

    def report_problem(self, problem: str | None) -> None:
        """Tell one of our own clients why its sessions have paused, or that they go on."""
        if self.subscriptions and (self.view.packets or self.view.events):
            self.outbox.send(jsonrpc.notification(PROBLEM, {"problem": problem}))

    def close(self) -> None:
        self.is_closed = True
        for subscription in [*self.subscriptions.values()]:
            subscription.end()
        gone = Envelope(error=ErrorObject(Code.INTERNAL_ERROR, "The client left."))
        awaited, self._awaited = self._awaited, {}
        for on_reply in awaited.values():
            on_reply(gone)
        for callback in self.on_close:
            callback()
