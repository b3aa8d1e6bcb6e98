"""`bridge-client ros`."""

import argparse
import importlib.util
import math
import os
import sys
from pathlib import Path
from typing import Any

from bridge_client.adapters.arguments import number
from bridge_client.adapters.play import Play
from bridge_client.adapters.ros.section import Section
from bridge_client.errors import BridgeError

# A robot that trains goes on exploring for as long as it waits for a lost server.
_SERVER_TIMEOUT_S = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    seconds = number(float, lambda value: 0 < value < math.inf, "seconds above 0,")
    add("--task", metavar="FILE", type=Path, required=True, help="the task, in YAML")
    add(
        "--wait",
        type=seconds,
        default=10.0,
        metavar="S",
        help="seconds to wait for a topic or a service (default: %(default)g)",
    )
    add(
        "--listen",
        type=seconds,
        default=5.0,
        metavar="S",
        help="seconds for which --check listens (default: %(default)g)",
    )
    add(
        "--ros-args",
        nargs=argparse.REMAINDER,
        default=[],
        help="all that follows is for ROS, as in -r __ns:=/robot -p use_sim_time:=true",
    )
    parser.set_defaults(checks_policy=True, timeout=_SERVER_TIMEOUT_S)


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    _require_packages()
    from bridge_client.adapters.ros import interrupts, listening
    from bridge_client.adapters.ros.backend import RosBackend
    from bridge_client.adapters.ros.live_env import play_live
    from bridge_client.adapters.ros.node import running
    from bridge_client.tasks import task_file

    spec = task_file.read(arguments.task)
    section = Section(spec)
    with interrupts.as_ctrl_c(), running(arguments.ros_args) as node:
        if "BRIDGE_SIM_INDEX" in os.environ and not node.uses_sim_time:
            raise BridgeError(
                "--sim starts its command again whenever it ends, which would undo a stop. "
                "Run bridge-client ros in a terminal of its own."
            )
        ros = RosBackend(node, section, arguments.wait, deploy=play.policy is not None)
        if not play.check:
            return play_live(spec, ros, play, remote=arguments.inference_mode == "remote")
        summary = listening.Listener(spec, ros, play.policy).listen(arguments.listen)
    if not arguments.json:
        print(listening.tables(summary))
    return summary


def _require_packages() -> None:
    if importlib.util.find_spec("rclpy") is None:
        raise BridgeError(
            f"{sys.executable} has no rclpy. Source your ROS 2 installation's setup.bash, and "
            "install the client for its Python, as docs/ros.md shows."
        )
    if not all(map(importlib.util.find_spec, ("charset_normalizer", "onnxruntime", "ruamel"))):
        raise BridgeError(
            "This command needs the ros extra, rllib-bridge[ros]. "
            'In a clone of the project, run: pip install ".[ros]"'
        )
