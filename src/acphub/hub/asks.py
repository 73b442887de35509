"""An agent's questions. Each goes to every client that may answer, and the first answer wins."""

import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import UNSET

from acphub.hub import errors
from acphub.hub.capabilities import member
from acphub.hub.relays import MAX_AGENT_REQUESTS, too_many_requests
from acphub.protocol import jsonrpc, permissions
from acphub.protocol.events import Answered, Asked
from acphub.protocol.jsonrpc import Envelope, Json, RequestId, RpcError
from acphub.protocol.standin import bounded
from acphub.store.records import Ask

if TYPE_CHECKING:
    from acphub.hub.connection import Connection
    from acphub.hub.session import Session
    from acphub.hub.subscription import Subscription


class Asks:
    def __init__(self, session: "Session") -> None:
        self._session = session
        process = session.record.hosting.process
        #: By ask id. While the agent runs, this is the very dict that its record stores.
        self.open: dict[str, Ask] = process.asks if process else {}
        for ask_id in self.open:
            session.hub.asking[ask_id] = session

    def ask(self, request: Envelope) -> None:
        """Take a question from the agent."""
        session = self._session
        assert request.id is not UNSET and request.method is not None
        try:
            if len(self.open) >= MAX_AGENT_REQUESTS:
                raise too_many_requests()
            params: Json = jsonrpc.decode_params(request.params, Json)
        except RpcError as error:
            session.runner.send_once(jsonrpc.error_response(request.id, error))
            return
        # An elicitation may name a request of the hub's, which means nothing to a client.
        params.pop("requestId", None)
        params["sessionId"] = session.id
        ask_id = "ask-" + secrets.token_hex(6)
        session.emit(Asked(ask_id, request.method, params))
        line = bounded(jsonrpc.request(ask_id, request.method, params), session.journal.end - 1)
        ask = Ask(request.id, request.method, msgspec.json.decode(line)["params"])
        self._add(ask_id, ask)
        if session.turns.is_cancelled:
            self._settle(ask_id, permissions.cancelled(ask.method), "hub")
        self.apply_policy()
        if ask_id in self.open:
            self._offer_to_all()
            session.refresh()
            session.notify(
                "needs_person", {"ask": ask_id, "method": ask.method, "params": ask.params}
            )

    def answer(self, ask_id: str, result: Any, by: str) -> None:
        """Settle a question. Raises `RpcError` if `result` does not answer it."""
        ask = self.open[ask_id]
        if fault := permissions.fault_in(result, ask.method, ask.params):
            raise errors.invalid(f"That does not answer {ask_id}: {fault}.")
        self._settle(ask_id, result, by)

    def apply_policy(self) -> None:
        record = self._session.record
        kinds = {call.tool_call_id: call.kind for call in record.recent_tool_calls}
        for ask_id, ask in [*self.open.items()]:
            kind = kinds.get(str(permissions.tool_call_of(ask.params).get("toolCallId")))
            if result := permissions.decide(record.hosting.policy, ask.method, ask.params, kind):
                self._settle(ask_id, result, f"policy:{record.hosting.policy}")

    def withdraw(self, request_id: RequestId) -> None:
        """The agent no longer wants an answer."""
        for ask_id, ask in [*self.open.items()]:
            if ask.request_id == request_id:
                self._settle(ask_id, permissions.cancelled(ask.method), "agent")

    def cancel_all(self, by: str) -> None:
        for ask_id, ask in [*self.open.items()]:
            self._settle(ask_id, permissions.cancelled(ask.method), by)

    def mirror(self, asked: list[Asked]) -> None:
        """Make these the open questions of a peer's session."""
        for ask_id in self.open.keys() - {each.ask for each in asked}:
            self._remove(ask_id)
        for each in asked:
            if each.ask not in self.open and each.method in permissions.ASK_METHODS:
                params = each.params | {"sessionId": self._session.id}
                self._add(each.ask, Ask(None, each.method, params, each.at))
        self._offer_to_all()

    def offer(self, subscription: "Subscription") -> None:
        """Send a client the open questions that it may answer and does not have."""
        for ask_id, ask in self.open.items():
            if ask_id not in subscription.offered and _may_answer(subscription.connection, ask):
                subscription.offered.add(ask_id)
                line = jsonrpc.request(ask_id, ask.method, ask.params)
                subscription.send(line, partial(self._is_still_open, subscription, ask_id))

    def _is_still_open(self, subscription: "Subscription", ask_id: str) -> bool:
        """A client that is behind is never asked what was settled meanwhile."""
        if ask_id not in self.open:
            subscription.offered.discard(ask_id)
        return ask_id in self.open

    def _offer_to_all(self) -> None:
        for subscription in self._session.subscriptions.values():
            self.offer(subscription)

    def _add(self, ask_id: str, ask: Ask) -> None:
        self.open[ask_id] = ask
        self._session.hub.asking[ask_id] = self._session

    def _settle(self, ask_id: str, result: Json, by: str) -> None:
        self._session.emit(Answered(ask_id, by, result))
        ask = self._remove(ask_id)
        self._session.runner.send_once(jsonrpc.response(ask.request_id, result))
        self._session.refresh()

    def _remove(self, ask_id: str) -> Ask:
        self._session.hub.asking.pop(ask_id, None)
        withdrawal = jsonrpc.notification(jsonrpc.CANCEL_REQUEST, {"requestId": ask_id})
        for subscription in self._session.subscriptions.values():
            if ask_id in subscription.offered:
                subscription.send(withdrawal, partial(_was_asked, subscription, ask_id))
        return self.open.pop(ask_id)


def _was_asked(subscription: "Subscription", ask_id: str) -> bool:
    was_asked = ask_id in subscription.offered
    subscription.offered.discard(ask_id)
    return was_asked


def _may_answer(client: "Connection", ask: Ask) -> bool:
    if ask.method == permissions.ELICIT:
        modes = member(client.capabilities, "elicitation")
        return client.answers_asks and modes.get(str(ask.params.get("mode", "form"))) is not None
    return client.answers_asks
