"""Trains an arm live over ROS 2, exports the policy, deploys it, and watches it hold targets."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64, Float64MultiArray

from sims.ros.bench import ROOT, Bench, process

HERE = Path(__file__).parent
TASK = HERE / "arm.yaml"
MOST_TRAINING_S = 300
TARGETS = (0.8, -0.5, 0.3, -0.9)
SETTLING_S, HOLDING_S, TOLERANCE = 1.5, 2.0, 0.1


def train(bench: Bench, server: str, run_dir: Path, seed: int) -> None:
    flags = ["--config", HERE / "train.yaml", "--listen", "127.0.0.1:0", "--seed", seed]
    with process(server, *flags, "--run-dir", run_dir) as trainer:
        bench.spin(lambda: (run_dir / "address").exists() or trainer.poll() is not None)
        if trainer.poll() is None:
            address = (run_dir / "address").read_text().strip()
            flags = ["--address", address, "--timeout", MOST_TRAINING_S]
            with bench.client("--task", TASK, *flags) as client:
                if client.wait():
                    sys.exit("The client has stopped before the training was over.")
        if trainer.wait():
            sys.exit("The training has failed.")


def deploy(bench: Bench, policy: Path) -> float:
    """Returns the largest error while it should hold, as the plant's own encoder has it."""
    node, worst = bench.node, 0.0
    angles: list[float] = []
    commands: list[object] = []
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    operator = node.create_publisher(Float64, "target", latched)
    node.create_subscription(JointState, "joint_states", lambda s: angles.extend(s.position), 10)
    topic = "forward_effort_controller/commands"
    node.create_subscription(Float64MultiArray, topic, commands.append, 10)

    def watch(seconds: float) -> list[float]:
        angles.clear()
        until = time.monotonic() + seconds
        bench.spin(lambda: time.monotonic() > until)
        return angles

    operator.publish(Float64(data=0.0))
    with bench.client("--task", TASK, "--policy", policy) as client:
        bench.spin(lambda: commands or client.poll() is not None)
        for target in TARGETS:
            operator.publish(Float64(data=target))
            watch(SETTLING_S)
            error = max(abs(angle - target) for angle in watch(HOLDING_S))
            print(f"The target {target:+.1f} rad is held to within {error:.3f} rad.", flush=True)
            worst = max(worst, error)
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", help="the path of bridge-server")
    parser.add_argument("--seed", type=int, default=0, help="the training seed")
    arguments, bench = parser.parse_args(), Bench()
    run_dir = ROOT / "runs" / time.strftime("ros-arm-%Y%m%d-%H%M%S")
    policy, began = run_dir / "policy.onnx", time.monotonic()
    with bench.plant("arm"):
        train(bench, arguments.server, run_dir, arguments.seed)
        seconds = time.monotonic() - began
        export = [arguments.server, "export", run_dir / "checkpoints" / "latest", "-o", policy]
        subprocess.run(export, cwd=ROOT, check=True)
        worst = deploy(bench, policy)
    steps = json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-1])["env_steps"]
    print(
        f"After {steps:,} live steps in {seconds:.0f} s (limit: {MOST_TRAINING_S}), the deployed "
        f"policy holds its targets to within {worst:.3f} rad (limit: {TOLERANCE})."
    )
    return 0 if seconds < MOST_TRAINING_S and worst < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
