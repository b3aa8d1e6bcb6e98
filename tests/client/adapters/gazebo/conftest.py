import contextlib

import pytest

from tests.client.adapters.gazebo import support


@pytest.fixture(scope="session")
def gazebo():
    support.require_gazebo()


@pytest.fixture
def play(gazebo):
    """Opens a world as an env, and closes it after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *world: stack.enter_context(contextlib.closing(support.open_env(*world)))
