"""The ROS demos, in wall time. They need a machine that is not busy."""

from tests.client.adapters.ros.support import PYTHON, require_rclpy
from tests.support.processes import run


def test_an_arm_that_trained_live_holds_its_targets():
    require_rclpy()
    run(PYTHON, "-m", "sims.ros.demo", "bridge-server", timeout_s=600)


def test_the_quadruped_walks_over_topics():
    require_rclpy()
    run(PYTHON, "-m", "sims.ros.quadruped_demo", timeout_s=600)
