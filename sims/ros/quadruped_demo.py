"""Deploys the quadruped's policy on a plant that speaks only topics, and judges how it walks."""

import argparse
import math
import sys
import time
from pathlib import Path

import numpy as np
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Empty

from sims.ros.bench import ROOT, Bench

QUADRUPED = ROOT / "sims" / "robots" / "quadruped"
COMMANDS, NEEDED = 10, 8
# The task's ranges, failures and successes. An episode's first second is not judged.
FASTEST = np.array([1.0, 0.5, 1.0])
MOST_TILT, LEAST_HEIGHT, MOST_SPEED_ERROR, MOST_TURN_ERROR = 1.0, 0.16, 0.25, 0.3
EPISODE_S, JUDGED_S = 8.0, 7.0


class Judge:
    """It knows only the plant's ground truth, and when the plant was sent commands."""

    def __init__(self, bench: Bench) -> None:
        self._bench, node = bench, bench.node
        self._wanted = Twist()
        self._truth: list[tuple[float, ...]] = []
        self._commanded_at: list[float] = []
        self._reset = node.create_client(Empty, "reset")
        operator = node.create_publisher(Twist, "cmd_vel", 1)
        node.create_timer(0.1, lambda: operator.publish(self._wanted))
        node.create_subscription(Odometry, "ground_truth", self._note, 100)
        bench.spin(self._reset.service_is_ready)
        topic = "forward_position_controller/commands"
        node.create_subscription(
            Float64MultiArray, topic, lambda _: self._commanded_at.append(time.monotonic()), 100
        )

    def walk(self, policy: Path, command: np.ndarray) -> bool:
        wanted, bench = self._wanted, self._bench
        wanted.linear.x, wanted.linear.y, wanted.angular.z = command.tolist()
        bench.spin(self._reset.call_async(Empty.Request()).done)
        self._truth.clear()
        task = QUADRUPED / "task.yaml"
        with bench.client("--task", task, "--policy", policy, "--episodes", 1) as client:
            bench.spin(lambda: client.poll() is not None)
        said = f"vx {command[0]:+.2f} m/s, vy {command[1]:+.2f} m/s, turn {command[2]:+.2f} rad/s"
        if client.returncode:
            print(f"{said}: stopped early.", flush=True)
            return False
        truth = np.array(self._truth)
        before_end = self._commanded_at[-1] - truth[:, 0]
        episode = truth[(before_end >= 0) & (before_end < EPISODE_S)]
        errors = truth[(before_end >= 0) & (before_end < JUDGED_S), 1:4] - command
        speed, turn = np.hypot(*errors[:, :2].T).mean(), np.abs(errors[:, 2]).mean()
        upright = episode[:, 4].max() < MOST_TILT and episode[:, 5].min() > LEAST_HEIGHT
        passed = bool(upright and speed < MOST_SPEED_ERROR and turn < MOST_TURN_ERROR)
        verdict = "success" if passed else "failure" if upright else "a fall"
        print(f"{said}: errors of {speed:.2f} m/s and {turn:.2f} rad/s, {verdict}.", flush=True)
        return passed

    def _note(self, truth: Odometry) -> None:
        twist, turn = truth.twist.twist, truth.pose.pose.orientation
        tilt = 2 * math.asin(min(math.hypot(turn.x, turn.y), 1))
        speeds = twist.linear.x, twist.linear.y, twist.angular.z
        self._truth.append((time.monotonic(), *speeds, tilt, truth.pose.pose.position.z))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", type=Path, default=QUADRUPED / "policy.onnx")
    parser.add_argument("--seed", type=int, default=0, help="draws the commands")
    arguments, bench = parser.parse_args(), Bench()
    commands = np.random.default_rng(arguments.seed).uniform(-FASTEST, FASTEST, (COMMANDS, 3))
    with bench.plant("quadruped"):
        judge = Judge(bench)
        passed = sum(judge.walk(arguments.policy.absolute(), command) for command in commands)
    print(f"The quadruped followed {passed} of {COMMANDS} commands (needed: {NEEDED}).")
    return 0 if passed >= NEEDED else 1


if __name__ == "__main__":
    sys.exit(main())
