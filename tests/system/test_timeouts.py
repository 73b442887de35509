"""A call that blocks the event loop stands for the machine's sleep."""

import asyncio
import time

import pytest

from acphub.system import stopwatch, timeouts


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(timeouts, "_SHORTEST_STEP_SECONDS", 0.001)


async def test_a_time_out_outlasts_a_sleep_and_then_ends():
    has_woken = False
    with pytest.raises(TimeoutError):
        async with timeouts.timeout(0.1):
            time.sleep(0.2)
            for _ in range(5):
                await asyncio.sleep(0)
            has_woken = True
            await asyncio.Future()
    assert has_woken


async def test_a_cancelled_timer_never_acts():
    acted = []
    timer = timeouts.Timer(0.02, lambda: acted.append("first"))
    timeouts.Timer(0.02, lambda: acted.append("second"))
    await asyncio.sleep(0)
    timer.cancel()
    await timeouts.sleep(0.05)
    assert acted == ["second"]


def test_a_stopwatch_counts_a_gap_as_one_step(monkeypatch):
    monkeypatch.setattr(stopwatch, "monotonic", iter([0, 0.5, 30_000.5, 30_001]).__next__)
    watch = stopwatch.Stopwatch(1)
    assert [watch.read() for _ in range(3)] == [0.5, 1.5, 2]
