"""`--may-skip=PATTERN` fails each test that skips for another reason, so CI cannot pass idly.

A test that is for another system or user gives a reason that starts with "only ".
"""

import re

import pytest


def pytest_addoption(parser):
    parser.addoption("--may-skip", metavar="PATTERN", help="fail skips whose reason does not match")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)


def _judged(report, config):
    allowed = config.getoption("--may-skip")
    if allowed is not None and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not re.search(allowed, reason):
            report.outcome, report.longrepr = "failed", f"This test may not skip here: {reason}"
    return report
