"""Web Push, from a real hub to a push service on loopback."""

import asyncio
import json
from contextlib import ExitStack, closing

import pytest
from websockets.sync.client import connect

from acphub.protocol.jsonrpc import RpcError
from acphub.web.push import attention
from acphub.web.push.services import allowed_url, subject
from bench.browser.driving import new_session, submit
from tests.support.push_service import PushService
from tests.support.scripted_agent import steps


@pytest.fixture
def service(hub):
    with closing(PushService()) as service:
        hub.configure(f'push_services = ["{service.origin}"]')
        yield service


@pytest.fixture
def device(hub, service):
    """Makes a token with a subscription. Returns a function that calls a push method with it."""
    with ExitStack() as sockets:

        def device(name, **options):
            token = hub.call("_acphub/tokens/create", {"name": name} | options)["token"]
            headers = {"Authorization": f"Bearer {token}"}
            url = f"{hub.url.replace('http', 'ws')}/acp"
            socket = sockets.enter_context(connect(url, additional_headers=headers, proxy=None))

            def call(method, **params):
                message = {"jsonrpc": "2.0", "id": 1, "method": f"_acphub/push/{method}"}
                socket.send(json.dumps(message | {"params": params}))
                reply = json.loads(socket.recv())
                return reply["error"]["message"] if "error" in reply else reply["result"]

            assert call("subscribe", **service.subscription(name)) == {}
            return call

        yield device


@pytest.mark.slow
def test_a_device_hears_of_questions_ends_and_failures_also_after_a_restart(hub, service, device):
    key = device("phone")("key")["key"]
    session_id = new_session(hub)
    hub.call("_acphub/configure", {"sessionId": session_id, "name": "🙂" * 100})
    submit(hub, session_id, steps(["ask"]))
    message = service.next(key)
    assert (message["title"], message["body"]) == ("🙂" * 100, "scripted needs you")
    assert message["address"] == f"#/s/{session_id}"
    assert hub.acphub("deny", session_id).returncode == 0
    assert service.next(key)["body"] == "scripted has finished"
    hub.restart()
    submit(hub, session_id, steps(["gate", "never"]))
    hub.call("session/cancel", {"sessionId": session_id})
    hub.call("_acphub/wait", {"sessionIds": [session_id]})
    submit(hub, session_id, steps(["exit", 1]))
    assert service.next(key)["body"] == "scripted has failed"


def test_someone_at_the_page_is_left_in_peace_until_they_leave_a_question(hub, service, device):
    phone = device("phone")
    key = phone("key")["key"]
    phone("attention", tab="desk", watching=True)
    seen = new_session(hub, "seen")
    asking = new_session(hub, steps(["ask"]))
    phone("attention", tab="desk", watching=True)
    assert service.requests.empty()
    phone("attention", tab="desk", watching=False)
    assert service.next(key)["address"] == f"#/s/{asking}"
    submit(hub, seen, "unseen")
    assert service.next(key)["address"] == f"#/s/{seen}"


def test_messages_end_with_the_token_and_a_reader_silences_no_other(hub, service, device):
    device("lost")
    reader = device("reader", readOnly=True)
    key = device("phone")("key")["key"]
    hub.call("_acphub/tokens/revoke", {"name": "lost"})
    hub.call("_acphub/tokens/create", {"name": "lost"})
    reader("attention", tab="wall", watching=True)
    session_id = new_session(hub)
    for _ in range(2):
        submit(hub, session_id, "hello")
        assert service.next(key)["device"] == "phone"
    assert service.requests.empty()


def test_the_test_says_what_the_service_answered_and_follows_no_redirect(service, device):
    phone = device("phone")
    assert phone("test") == {}
    assert service.next(phone("key")["key"])["body"] == "Notifications work."
    service.status = 307
    assert phone("test") == "The push service 127.0.0.1 answered 307."
    assert service.requests.qsize() == 1
    service.status = 410
    assert "no longer knows this device" in phone("test")
    assert "does not know this device" in phone("test")
    broken = service.subscription() | {"keys": {"p256dh": "AAAA", "auth": ""}}
    assert phone("subscribe", **broken) == "The browser's push keys are not valid."


def test_a_service_that_left_the_configuration_gets_nothing(hub, service, device):
    phone = device("phone")
    hub.configure()
    assert "not a known push service" in phone("test")
    assert "not a known push service" in phone("subscribe", **service.subscription())
    assert service.requests.empty()


# These two only judge addresses. Nothing is sent.
@pytest.mark.parametrize(
    "endpoint",
    [
        "https://fcm.googleapis.com/fcm/send/a:b",
        "https://web.push.apple.com/a",
        "https://updates.push.services.mozilla.com/wpush/v2/a",
        "https://wns2-par02p.notify.windows.com/w/?token=a%2bb",
        "https://push.example.test:8443/a",
    ],
)
def test_known_and_configured_services_are_allowed(endpoint):
    assert str(allowed_url(endpoint, ["https://push.example.test:8443/"])) == endpoint


@pytest.mark.parametrize(
    "endpoint",
    [
        "",
        "http://fcm.googleapis.com/a",
        "https://fcm.googleapis.com:8443/a",
        "https://fcm.googleapis.com.example.test/a",
        "https://notpush.apple.com/a",
        "https://fcm.googleapis.com@example.test/a",
        "https://example.test\\.push.apple.com/a",
        "https://example.test/fcm.googleapis.com",
        "https://push.example.test/a",
        "https://[/a",
    ],
)
def test_any_other_address_is_refused(endpoint):
    with pytest.raises(RpcError):
        allowed_url(endpoint, ["https://push.example.test:8443"])


def test_the_subject_is_one_that_apple_and_the_library_take():
    assert subject("https://desk.tail12.ts.net:8443/") == "https://desk.tail12.ts.net"
    for private in (None, "https://localhost", "https://desk.local", "https://192.168.1.2"):
        assert subject(private) == "mailto:acphub@example.com"


async def test_a_page_whose_link_died_is_not_watching(monkeypatch):
    monkeypatch.setattr(attention, "REPORT_SECONDS", 0.01)
    pages = attention.Attention()
    pages.report("tab", "phone", read_only=False, is_watching=True)
    assert not await asyncio.wait_for(pages.is_watching("phone"), 60)
