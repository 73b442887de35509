"""Servers and accounts whose administrators have set limits."""

import asyncio

import pytest

from tests.support.processes import until

pytestmark = pytest.mark.lane


async def test_an_account_that_wants_a_limit_for_each_stream(fleet):
    limits = {"max_bytes_required": True, "max_file": 2**33, "max_mem": 0}
    account = {"jetstream": limits, "users": [{"user": "u", "password": "p"}]}
    server = fleet.server(accounts={"team": account}, no_auth_user="u")
    ada, bob = fleet.pair("read", server)
    owner = await ada.connect()
    await owner.prompt(session := await owner.new(), "hello")
    await until(lambda: bob.length(f"{session}@ada") == ada.length(session))
    assert ada.acphub("fleet", "setup", server.url, "--gib", "2").returncode == 0


async def test_a_server_that_allows_only_small_pulls(fleet):
    server = fleet.server()
    server.stop()
    server.settings["jetstream"]["limits"] = {"max_request_batch": 3}
    ada, bob = fleet.pair("read", server.start())
    owner = await ada.connect()
    sessions = [await owner.new() for _ in range(8)]
    await owner.prompt(sessions[0], "hello")
    await until(lambda: len(bob.rows()) == 8)
    await until(lambda: bob.length(f"{sessions[0]}@ada") == ada.length(sessions[0]))
    with server.count("$JS.API.CONSUMER.MSG.NEXT.>") as pulls:
        await asyncio.sleep(0.5)
    assert pulls[0] < 20
