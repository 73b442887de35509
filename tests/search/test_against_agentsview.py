"""The samples' costs, beside those that agentsview works out from another list of prices."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.search.library import json_lines
from tests.support.kit import KIT, SHARED

SAMPLES = SHARED / "transcripts/samples"
AGENTSVIEW = KIT / "agentsview/bin/agentsview"
PLACES = {"claude-code": ".claude", "codex": ".codex", "gemini": ".gemini", "pi": ".pi/agent"}
COUNTS = ("inputTokens", "cacheReadTokens", "cacheCreationTokens", "outputTokens")

pytestmark = [
    pytest.mark.lane,
    pytest.mark.skipif(not SAMPLES.exists(), reason="needs the shared samples"),
    pytest.mark.skipif(not AGENTSVIEW.exists(), reason="needs agentsview"),
]


def their_usage(environment, folder):
    with socket.socket() as nowhere:
        # It fetches prices when it starts. A proxy that refuses keeps it on this machine.
        nowhere.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        environment = environment | {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "TZ": "UTC"}
        environment |= {"AGENTSVIEW_DATA_DIR": str(folder), "AGENTSVIEW_NO_DAEMON": "1"}
        environment |= {"AGENTSVIEW_TELEMETRY_ENABLED": "0", "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1"}
        for words in ("sync", "usage daily --json --all --offline --no-sync --breakdown"):
            printed = subprocess.check_output([AGENTSVIEW, *words.split()], env=environment)
    return {
        (day["date"], it["modelName"]): ([it[name] for name in COUNTS], it["cost"]["microdollars"])
        for day in json.loads(printed)["daily"]
        for it in day["modelBreakdowns"]
    }


def billed_by_gemini():
    """Gemini CLI records each response's `totalTokenCount`, and may repeat a message."""
    totals = {}

    def note(record):
        if record.get("tokens"):
            totals[record["id"]] = record["tokens"]["total"]
        return record

    for path in (SAMPLES / "gemini").rglob("session-*.json*"):
        text = path.read_text()
        for document in text.splitlines() if path.suffix == ".jsonl" else [text]:
            json.loads(document, object_hook=note)
    return sum(totals.values())


async def test_costs_agree_except_for_gemini_s_input(hub, tmp_path):
    for name, place in PLACES.items():
        shutil.copytree(SAMPLES / name, Path(hub.environment["HOME"], place))
    theirs = their_usage(hub.environment, tmp_path / "agentsview")
    hub.acphub("import", check=True)
    rows = json_lines(
        hub.acphub("usage", "--by=day", "--by=model", "--timezone=UTC", "--json", "--wait")
    )
    assert len(rows) == 16
    for row in rows:
        counts, microdollars = theirs.pop((row["day"], row["model"]))
        ours = [*row["tokens"].values()]
        if row["model"].startswith("gemini"):
            assert sum(ours[:2]) > sum(counts[:2]) and ours[2:] == counts[2:]
        else:
            assert (ours, row["cost"]) == (counts, pytest.approx(microdollars / 1e6, abs=1e-5))
    gemini = [row for row in rows if row["model"].startswith("gemini")]
    assert sum(sum(row["tokens"].values()) for row in gemini) == billed_by_gemini()
    assert not any(microdollars for _, microdollars in theirs.values())
