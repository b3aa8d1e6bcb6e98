"""Steps a second on Gazebo's cart-pole: the bridge against an outside process.

Run it on a quiet machine, from the repository's root: python -m benchmarks.gazebo
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bridge_client.adapters.gazebo import installation
from sims.gazebo import demo

ROUNDS = 7
TARGET = 1.5
WORLD = demo.HERE / "cartpole.sdf"
OUTSIDE = "Outside process: WorldControl and stamped state, no network policy"
BRIDGE = "bridge-client gazebo, server-side inference"
COPIES = "The same with --copies 16"


def outside_rate(seconds: float) -> float:
    python = installation.find_python()
    with tempfile.TemporaryDirectory() as folder:
        variables = installation.environment(python, WORLD, Path(folder))
        script = Path(__file__).with_name("gazebo_outside.py")
        command = [str(python), str(script), str(WORLD), folder, str(seconds)]
        output = subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout
    return float(output.splitlines()[-1])


def measure(checkpoint: Path) -> dict[str, float]:
    """Medians of rounds that take turns, so that a change in load meets both sides."""
    rates: dict[str, list[float]] = {OUTSIDE: [], BRIDGE: []}
    with demo.serving(checkpoint) as address:
        # First, so that it also warms the server up.
        rates[COPIES] = [demo.play("cartpole", address, 16, "--copies", "16")["steps_per_s"]]
        for _ in range(ROUNDS):
            rates[OUTSIDE].append(outside_rate(2.5))
            rates[BRIDGE].append(demo.play("cartpole", address, 6)["steps_per_s"])
    return {name: statistics.median(values) for name, values in rates.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        # Enough for episodes of some hundred steps. Their resets count against the bridge.
        demo.train("cartpole", 0, Path(folder), "--stop-steps", "16000")
        rates = measure(Path(folder) / "checkpoints" / "latest")
    print("\n| Gazebo cart-pole | Steps a second | Ratio |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rate / rates[OUTSIDE]:.2f} |")
    if rates[BRIDGE] < TARGET * rates[OUTSIDE]:
        print(f"The ratio is below its target of {TARGET}.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
