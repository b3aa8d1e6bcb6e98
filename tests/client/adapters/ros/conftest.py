import contextlib

import pytest

from sims.ros import isolation
from tests.client.adapters.ros import support


@pytest.fixture(scope="session")
def ros_processes(tmp_path_factory):
    support.require_rclpy()
    environment = {**isolation.variables(), "ROS_HOME": str(tmp_path_factory.mktemp("ros"))}
    plant, forker = (support.Remote(script, environment) for script in ("puppet", "forker"))
    with plant.process, forker.process:
        yield plant, forker


@pytest.fixture
def rig(ros_processes, tmp_path):
    with contextlib.ExitStack() as stack:
        yield support.Rig(*ros_processes, tmp_path, stack)
