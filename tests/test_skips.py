import subprocess
import sys

from tests.support.kit import CHECKOUT

TESTS = """
import pytest

def test_tool():
    pytest.skip("needs a tool")

@pytest.mark.skipif(True, reason="only on Plan 9")
def test_system():
    pass
"""


def test_a_missing_tool_or_module_fails_and_another_system_skips(tmp_path):
    (tmp_path / "test_tools.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such')\n")
    options = ["-p", "tests.support.skips", "--may-skip=^only ", "--continue-on-collection-errors"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *options],
        cwd=tmp_path,
        env={"PYTHONPATH": str(CHECKOUT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 failed, 1 skipped, 1 error" in done.stdout
    assert "may not skip here: needs a tool" in done.stdout
