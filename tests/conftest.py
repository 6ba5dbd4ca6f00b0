import os
import signal

import pytest

import evalbot


def pytest_addoption(parser):
    parser.addoption("--python", help="the interpreter of every sandbox that a test makes without naming one")


def pytest_configure(config):
    evalbot.Settings.__init__.__kwdefaults__["python"] = config.getoption("--python")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


@pytest.fixture(scope="session")
def box():
    with evalbot.Sandbox() as sandbox:
        yield sandbox


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("some_builds") else _failed_if_skipped_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    # The quick set goes without the libraries that some other modules need.
    return report if "quick" in collector.config.option.markexpr else _failed_if_skipped_in_ci(report)


def _failed_if_skipped_in_ci(report):
    """So that a missing server or library cannot hide a test."""
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr}"
    return report
