"""`@pytest.mark.own_process`: for a test that reads its process's state, or changes it for good.

In the shared process, whatever earlier tests left behind would move those figures.
"""

import os
import sys

import pytest

from tests.support.processes import run

_INSIDE = "BRIDGE_TEST_IN_OWN_PROCESS"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "own_process: runs alone, in a new Python process")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if pyfuncitem.get_closest_marker("own_process") is None or _INSIDE in os.environ:
        return None
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    output = run(*command, env={_INSIDE: "1", "PYTEST_ADDOPTS": ""})
    assert "1 passed" in output, output
    return True
