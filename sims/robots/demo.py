"""Teaches the quadruped to walk in MuJoCo, then tests the exported policy there and in Gazebo."""

import argparse
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
TEST_EPISODES = 100
FIRST_TEST_SEED = 2**31  # beyond the seeds that a server hands out
MOST_STEPS = 3_000_000
TARGETS = {"mujoco": 0.95, "gazebo": 0.85}
_COPIES = {"mujoco": 100, "gazebo": 10}


class Example(NamedTuple):
    robot: Path
    task: Path
    config: Path

    def command(self, simulator: str, copies: int) -> list[str]:
        words = [BIN / "bridge-client", simulator, self.robot, "--task", self.task]
        return [*map(str, words), "--copies", str(copies)]

    def train(self, seed: int, run_dir: Path, copies: int = 192) -> int:
        """Writes policy.onnx into the run's directory, and returns the number of steps."""
        server = str(BIN / "bridge-server")
        command = [server, "--config", str(self.config), "--listen", "127.0.0.1:0"]
        command += ["--sim", shlex.join(self.command("mujoco", copies)), "--seed", str(seed)]
        subprocess.run([*command, "--run-dir", str(run_dir)], check=True)
        latest, policy = run_dir / "checkpoints" / "latest", run_dir / "policy.onnx"
        subprocess.run([server, "export", str(latest), "-o", str(policy)], check=True)
        return json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-1])["env_steps"]

    def play(
        self, simulator: str, copies: int, *flags: object, episodes: int = TEST_EPISODES
    ) -> dict[str, Any]:
        """Plays the test seeds, and returns the client's summary."""
        command = [*self.command(simulator, copies), *map(str, flags), "--json"]
        command += ["--episodes", str(episodes), "--seed", str(FIRST_TEST_SEED)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return json.loads(output.splitlines()[-1])

    def score(self, simulator: str, policy: Path) -> dict[str, float]:
        return self.play(simulator, _COPIES[simulator], "--policy", policy)["stats"]


FOLDER = ROOT / "sims/robots/quadruped"
QUADRUPED = Example(FOLDER / "robot.urdf", FOLDER / "task.yaml", FOLDER / "train.yaml")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the training seed")
    run_dir = ROOT / "runs" / time.strftime("quadruped-%Y%m%d-%H%M%S")
    steps = QUADRUPED.train(parser.parse_args().seed, run_dir)
    policy, film, passed = run_dir / "policy.onnx", run_dir / "walk.mp4", steps <= MOST_STEPS
    print(
        f"Trained for {steps:,} steps. Playing {TEST_EPISODES} unseen episodes in each simulator."
    )
    for simulator, target in TARGETS.items():
        stats = QUADRUPED.score(simulator, policy)
        passed &= stats["success"] >= target
        print(
            f"{simulator}: {stats['success']:.0%} succeed (target: {target:.0%}), and "
            f"{stats['failure']:.0%} fall. The mean errors are {stats['speed_error']:.2f} m/s and "
            f"{stats['turn_error']:.2f} rad/s.",
            flush=True,
        )
    QUADRUPED.play("mujoco", 1, "--policy", policy, "--video", film, episodes=1)
    print(f"Watch it: {film}")
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
