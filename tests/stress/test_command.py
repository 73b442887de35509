import json
import shlex
import subprocess

import psutil
import pytest
import trustme

from acphub.cli.stress import SCENARIO_NAMES, TRANSPORT_NAMES
from acphub.stress.scenarios import SCENARIOS
from acphub.stress.scratch import ACPHUB, TRANSPORTS, clean_environment, scratch_hub
from tests.stress.test_checks import bridge
from tests.support.processes import alive


@pytest.fixture
def stress(tmp_path):
    def run(*arguments, **variables):
        environment = {**clean_environment(tmp_path), "TMPDIR": str(tmp_path), **variables}
        command = [*ACPHUB, "stress", "--scale", "0.01", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_the_command_offers_every_scenario_and_transport():
    assert (tuple(SCENARIOS), TRANSPORTS) == (SCENARIO_NAMES, TRANSPORT_NAMES)


@pytest.mark.slow
def test_a_scratch_hub_passes_on_every_transport_and_leaves_nothing(stress, tmp_path):
    done = stress("--json", *(f"--transport={transport}" for transport in TRANSPORTS))
    outcomes = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(o["case"], o["failures"]) for o in outcomes if o["failures"] or o["skipped"]] == []
    assert len({(o["target"], o["scenario"]) for o in outcomes}) == len(TRANSPORTS) * len(SCENARIOS)
    assert outcomes[-1]["count"] > 52
    assert done.returncode == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_hub_by_url_needs_its_token_and_keeps_no_session(stress):
    with scratch_hub() as hub:
        url = hub.target().url
        refused = stress(url)
        done = stress("--only", "big-list", url, ACPHUB_TOKEN=hub.token)
        assert hub.call("session/list")["sessions"] == []
    assert (refused.returncode, done.returncode) == (1, 0)
    assert "ACPHUB_TOKEN" in refused.stderr
    assert "its own list" in done.stdout


@pytest.mark.slow
def test_tls_on_each_network_transport(stress, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        certificate := tmp_path / "hub.pem"
    )
    with scratch_hub(f'[network]\ntls_cert = "{certificate}"\n') as hub:
        variables = {"ACPHUB_TOKEN": hub.token, "SSL_CERT_FILE": str(trusted)}
        for transport in ("ws", "http1", "http2"):
            url = hub.target(transport).url
            done = stress("--only=burst", f"--transport={transport}", url, **variables)
            assert done.stdout.endswith("2 passed, 0 failed\n"), done.stderr
        assert "certificate verify failed" in stress(url).stderr


@pytest.mark.slow
def test_termination_leaves_no_scratch_hub(tmp_path):
    environment = {**clean_environment(tmp_path), "TMPDIR": str(tmp_path)}
    command = [*ACPHUB, "stress", "--only", "slow-client"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"acphub, ws\n"
        started = psutil.Process(process.pid).children()
        process.terminate()
        process.stdout.read()
    assert started and not any(alive(child.pid) for child in started)
    assert list(tmp_path.iterdir()) == []


def test_a_failure_is_spelled_out_and_exits_with_1(stress):
    done = stress("--only", "chunks", "--command", shlex.join(bridge("drop").command))
    assert done.returncode == 1
    assert "loss: lost 1 of 1,000 updates, first 5" in done.stdout
    assert done.stdout.endswith("0 passed, 1 failed\n")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["localhost:80"], 2, "give one like ws://"),
        (["ws://127.0.0.1:port"], 2, "give one like ws://"),
        (["--command", "'"], 2, "No closing quotation"),
        (["--command", "true", "--transport", "ws"], 2, "takes stdio"),
        (["--pid", "1"], 2, "needs the URL"),
        (["--command", "no-such-program"], 1, "cannot run no-such-program"),
        (["--command", "false"], 1, "exited with code 1"),
    ],
)
def test_mistakes_get_a_message(stress, arguments, code, message):
    done = stress(*arguments)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr
