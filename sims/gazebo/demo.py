"""Trains the pusher in Gazebo, then tests it on episodes that it has never seen."""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
BIN = Path(sys.executable).parent
TEST_EPISODES = 100
FIRST_TEST_SEED = 2**31  # beyond the seeds that a server hands out
TARGET = 0.9


def train(name: str, seed: int, run_dir: Path, *flags: str) -> dict[str, Any]:
    """Runs NAME.yaml, and returns the last line of its metrics."""
    command = [str(BIN / "bridge-server"), "--config", str(HERE / f"{name}.yaml"), *flags]
    command += ["--listen", "127.0.0.1:0", "--seed", str(seed), "--run-dir", str(run_dir)]
    subprocess.run(command, cwd=ROOT, check=True)
    return json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-1])


@contextlib.contextmanager
def serving(checkpoint: Path) -> Iterator[str]:
    """Serves a policy, and yields the address."""
    command = [str(BIN / "bridge-server"), "serve", str(checkpoint), "--listen", "127.0.0.1:0"]
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not (said := re.search(r"Listening on (\S+)\s", Path(log.name).read_text())):
                if server.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.1)
            yield said[1]
        finally:
            server.terminate()
            server.wait()


def play(name: str, address: str, episodes: int, *flags: str) -> dict[str, Any]:
    """Plays NAME.sdf on the test seeds, and returns the client's summary."""
    command = [str(BIN / "bridge-client"), "gazebo", str(HERE / f"{name}.sdf"), *flags, "--json"]
    command += ["--address", address, "--episodes", str(episodes), "--seed", str(FIRST_TEST_SEED)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the training seed")
    run_dir = ROOT / "runs" / time.strftime("pusher-%Y%m%d-%H%M%S")
    steps = train("pusher", parser.parse_args().seed, run_dir)["env_steps"]
    with serving(run_dir / "checkpoints" / "latest") as address:
        success = play("pusher", address, TEST_EPISODES)["stats"]["success"]
        play("pusher", address, 5, "--video", str(run_dir / "pusher.mp4"))
    print(
        f"After {steps:,} steps the robot succeeds in {success:.0%} of {TEST_EPISODES} unseen "
        f"episodes (target: {TARGET:.0%}). Watch it: {run_dir / 'pusher.mp4'}"
    )
    return 0 if success >= TARGET else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
