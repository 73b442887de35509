import pytest

from tests.support.processes import until

pytestmark = pytest.mark.lane


@pytest.mark.parametrize("agent", ["claude"])
def test_a_subagent_s_tokens_count_once_after_an_import(real, agent):
    real.json("run", "--agent", agent, "--name", "s", "--policy", "allow-all", "[mock:delegate]")

    def totals():
        rows = real.json("usage", "--by", "session", "--wait")
        return sum(row["tokens"]["output"] for row in rows), sum(row["cost"] for row in rows)

    live = totals()
    assert live[0] == 5 * 30  # The subagent makes two of five requests.
    real.acphub("stop")
    real.acphub("import")
    assert totals() == live
    [child] = [row for row in real.json("ls") if row["parent"]]
    assert len(real.json("ls")) == 2
    assert "Helped." in real.acphub("export", child["sessionId"], "--format", "original").stdout


@pytest.mark.parametrize("agent", ["codex"])
async def test_an_import_adds_a_subagent_s_tokens_and_no_second_session(real, agent):
    real.json("run", "--agent", agent, "--policy", "allow-all", "[mock:delegate]")
    [child] = [row["sessionId"] for row in real.json("ls") if row["parent"]]
    await until(lambda: "Helped." in real.acphub("show", child).stdout)
    real.acphub("stop")
    real.acphub("import")
    assert [row["tokens"]["output"] for row in real.json("ls")] == [2 * 30, 2 * 30]
    assert real.acphub("show", child).stdout.count("Helped.") == 1
