"""An agent that has no session yet, and talks to the client that is setting one up."""

import contextlib
import logging

import msgspec
from msgspec import UNSET, Raw

from acphub.agents.process import Exit
from acphub.agents.registry import Launch
from acphub.hub.agent.channel import Channel, Receiver
from acphub.hub.agent.output import Other, Updates
from acphub.hub.agent.relays import Relays
from acphub.hub.clients.connection import Connection
from acphub.protocol.addressing import Fields, session_of
from acphub.protocol.framer import Malformed
from acphub.protocol.jsonrpc import (
    CANCEL_REQUEST,
    CancelParams,
    RpcError,
    cancelled_id,
    decode_params,
)
from acphub.protocol.limits import MAX_LINE_BYTES
from acphub.protocol.standin import bounded

logger = logging.getLogger(__name__)


class Sessionless:
    """It keeps what the agent says about a session until `hand_over`."""

    channel: Channel

    def __init__(self, launch: Launch, client: Connection | None) -> None:
        self.launch = launch
        self.client = client
        self._relays = Relays()
        self._early: list[Updates | Other] = []
        self._early_bytes = 0

    @property
    def awaits_person(self) -> bool:
        return bool(self._relays)

    def hand_over(self, receiver: Receiver) -> None:
        """From here on the agent talks to `receiver`, which first gets what came early."""
        self.channel.receiver = receiver
        receiver.reading(self.channel.offset)
        for early in self._early:
            if isinstance(early, Updates):
                receiver.updates(early)
            else:
                receiver.message(early)
        self._early.clear()

    def reading(self, offset: int) -> None:
        pass

    def read(self) -> None:
        # No later hub would adopt an agent that has no session.
        self.channel.process.acknowledge(self.channel.offset)

    def updates(self, updates: Updates) -> None:
        self._keep(updates, sum(map(len, updates.lines)))

    def message(self, other: Other) -> None:
        message, client = other.message, self.client
        if message.is_request:
            to = (client, client.outbox.send) if client and client.answers_asks else None
            self._relays.start(self.channel, message, self._for_client(message.params), to)
        elif message.method == CANCEL_REQUEST:
            self._relays.cancel(cancelled_id(message))
        elif message.method is None or message.method.startswith("_acphub/"):
            return
        elif session_of(message.params) is not None:
            self._keep(other, len(other.line))
        elif client and not client.outbox.full:
            client.outbox.send(bounded(other.line))

    def unreadable(self, line: Malformed) -> None:
        pass

    def exited(self, exit: Exit) -> None:
        self._relays.cancel_all()
        self.channel.process.release()

    def _for_client(self, params: Raw) -> Raw:
        """A question about a request, such as a login, names it by the client's own id."""
        with contextlib.suppress(RpcError):
            request_id = decode_params(params, CancelParams).request_id
            if (origin := self.channel.forwarded.get(request_id)) and origin.client_id is not UNSET:
                origin.has_asked = True
                fields = decode_params(params, Fields) | {"requestId": origin.client_id}
                return Raw(msgspec.json.encode(fields))
        return params

    def _keep(self, early: Updates | Other, size: int) -> None:
        if self._early_bytes <= MAX_LINE_BYTES:
            self._early.append(early)
            self._early_bytes += size
            if self._early_bytes > MAX_LINE_BYTES:
                logger.warning(
                    "The agent %s wrote over %d bytes of updates before it had a session. "
                    "Further ones are skipped until it has.",
                    *(self.channel.name, MAX_LINE_BYTES),
                )
