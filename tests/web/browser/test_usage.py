import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from acphub.protocol.events import now
from tests.search.library import fill, used

pytestmark = pytest.mark.lane

DAY = 86_400_000


def test_usage_shows_dollars_exact_totals_all_time_and_every_row(visit, empty_hub):
    def session(name, days_ago, model, output):
        event = used(now() - days_ago * DAY, model, input=1001, output=output)
        return {"id": name, "title": name, "entries": [event]}

    sessions = [session(f"s{n}", n % 20, "claude-opus-4-5", 40_000) for n in range(60)]
    sessions += [session("ancient", 500, "claude-opus-4-5", 4_000_000)]
    sessions += [session("<b>odd</b>", 1, "house", 7)]
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, fill(empty_hub, *sessions)).result()
    page = visit(hub=empty_hub)
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".totals")).to_contain_text("Cost$60.30+2,461,068 tokens")
    expect(page.locator(".totals")).to_contain_text("2.4M2,400,007")
    expect(page.locator(".breakdown tbody tr").last).to_contain_text("Unpriced")
    expect(page.get_by_text("No price is known for house")).to_be_visible()

    page.get_by_label("Period").select_option("all")
    expect(page.locator(".totals")).to_contain_text("$160.31+")
    page.get_by_label("Chart", exact=True).select_option("cost")
    expect(page.get_by_role("group", name="Cost by month")).to_be_visible()
    expect(page.get_by_role("img", name="4,001,001 tokens, $100.01")).to_be_visible()
    page.get_by_label("Grouping").select_option("session")
    expect(page.locator(".breakdown tbody tr").first).to_contain_text("ancient")
    page.get_by_role("button", name="Show more (12 left)").click()
    expect(page.locator(".breakdown tbody tr")).to_have_count(62)
    expect(page.locator(".breakdown tbody tr").last).to_contain_text("<b>odd</b>")
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
