import subprocess
import sys
from datetime import UTC, datetime
from random import Random

import pytest
from genai_prices import Usage, calc_price
from pytest import approx

from acphub.protocol.events import TokensUsed
from acphub.protocol.rows import Tokens
from acphub.store.costs.rates import Price
from acphub.store.search import index
from tests.search.library import answer

AT = int(datetime.fromisoformat("2026-02-01T12:00Z").timestamp() * 1000)
SONNET = "claude-sonnet-4-5"


def request(model=SONNET, input=0, cache_read=0, cache_write=0, output=0, at=AT, **more):
    more.setdefault("context", input + cache_read + cache_write)
    return TokensUsed(Tokens(input, cache_read, cache_write, output), model, at=at, **more)


def turn(model=SONNET, **more):
    return request(model, context=None, **more)


@pytest.mark.parametrize(
    ("event", "cost"),
    [
        (request(cache_write=100_000), 0.375),
        (request(cache_write=100_000, cache_write_hour=100_000), 0.60),
        (request(input=200_000), 0.60),
        (request(input=1, cache_read=200_000, output=1000), 0.142506),
        (turn(input=1_000_000), 3),
        (request(output=1000, web_searches=2), 0.035),
        (request("claude-sonnet-4-5-20250929[1m]", output=1000), 0.015),
        (request("anthropic/claude-sonnet-4.5", output=1000), 0.015),
        (request("us.anthropic.claude-sonnet-4-5-20250929-v1:0", output=1000), 0.0165),
        (request(output=1000, provider="my-gateway"), 0.015),
        (request("claude-opus-5-5", output=1000, service="fast"), 0.04),
        (request("deepseek-chat", output=1000, provider="ollama"), None),
        (request("opus", output=1000), None),
        (request(None, output=1000), None),
        # The agent's own figure.
        (request(output=1000, cost=9), 0.015),
        (turn(output=1000, cost=0.02), 0.02),
        (turn(output=1000, cost=0.01), 0.015),
        (request("unheard-of", output=1000, cost=0.5), 0.5),
        (request("unheard-of", output=1000, cost=0), None),
        (TokensUsed(Tokens(), SONNET, cost=0.25), 0.25),
        (request(output=1000, cache_write_hour=10**30, context=-(10**30), cost=1e300), 0.015),
    ],
)
async def test_the_price_of(library, event, cost):
    await library.add("s", event)
    total = library.usage().total
    assert total.cost == (cost and approx(cost))
    assert total.unpriced == (1000 if cost is None else 0)


async def test_costs_agree_with_the_library_s_own_arithmetic(library):
    random, expected = Random(1), {}
    models = [SONNET, "claude-opus-4-6", "gpt-5.5", "gpt-5-mini", "gemini-2.5-pro", "deepseek-chat"]
    for number in range(240):
        fresh, read, write, output = (random.randrange(150_000) for _ in range(4))
        hour, at = random.randrange(write + 1), AT + random.randrange(-400, 400) * 86_000_000
        model, service = random.choice(models), random.choice([None, None, "flex", "priority"])
        counts = Usage(
            input_tokens=fresh + read + write,
            cache_read_tokens=read,
            cache_write_tokens=write,
            cache_write_1h_tokens=hour,
            output_tokens=output,
        )
        price = calc_price(
            counts,
            model,
            genai_request_timestamp=datetime.fromtimestamp(at / 1000, UTC),
            price_context=service and {"service_tier": service},
        )
        session = f"s{number % 40}"
        expected[session] = expected.get(session, 0) + float(price.total_price)
        event = request(model, fresh, read, write, output, at, cache_write_hour=hour)
        event.service = service
        await library.add(session, answer('"tokens_used"'), event)
        if number % 50 == 0:
            library.index()
    assert {row.session_id: row.cost for row in library.usage("session").rows} == approx(expected)


async def test_a_sum_says_how_much_of_it_is_unpriced(library):
    await library.add("s", request(output=1000), request("mystery", input=5, output=2))
    usage = library.usage("model")
    found = {row.model: (row.cost, row.unpriced) for row in usage.rows}
    assert found == {SONNET: (0.015, 0), "mystery": (None, 7)}
    assert (usage.total.cost, usage.total.unpriced) == (0.015, 7)


async def test_the_user_s_prices_apply_to_what_is_summed_already(library):
    million = {"input": 10**6, "cache_read": 10**6}
    for model in (SONNET, "Qwen-Max", "qwen-free", "opus", "half"):
        await library.add(model, turn(model, **million, cost=100 if model == SONNET else None))
    assert library.usage().total.cost == 100
    prices = {
        SONNET: Price(input=1),
        "qwen*": Price(input=2, output=2),
        "qwen-free": Price(input=0, output=0),
        "opus": Price(like="claude-opus-4-5"),
        "half": Price(input=1),
    }
    assert index.prepare(library.store.path, "test", prices)
    library.indexer.use_prices(prices)
    found = {row.model: row.cost for row in library.usage("model").rows}
    assert found == {SONNET: 1.3, "Qwen-Max": 4, "qwen-free": 0, "opus": 5.5, "half": None}
    assert library.usage().total.tokens.input == 5 * 10**6
    assert not index.prepare(library.store.path, "test", prices)


async def test_the_list_is_not_loaded_for_a_model_that_was_priced_before(library):
    await library.add("s", request(output=1000))
    library.index()
    await library.add("s", request(output=1000, at=AT + 86_400_000))
    script = (
        "import sys, pathlib, acphub.daemon.serve, acphub.store.search.indexer as i;"
        "it = i.Indexer(pathlib.Path(sys.argv[1])); it.use_prices({}); it.discover();"
        "it.step(usage_first=True); print(it.backlog().usage, 'genai_prices' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, library.store.path], env={})
    assert printed.split() == [b"0", b"False"]
    assert library.usage().total.cost == 0.03
