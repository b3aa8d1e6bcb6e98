"""Steps a second on the quadruped: `bridge-client mujoco` against a bare loop of mj_step.

Run it on a quiet machine, from the repository's root: python -m benchmarks.mujoco_speed
"""

import statistics
import sys
import time
from collections.abc import Callable

import mujoco
import numpy as np

from bridge_client import Policy
from bridge_client.adapters.mujoco import settings
from bridge_client.adapters.mujoco.backend import MujocoBackend
from bridge_client.tasks import task_file
from bridge_client.tasks.env import TaskEnv
from sims.robots.demo import FOLDER, QUADRUPED

ROUNDS = 5
COPIES = 192
TARGET = 0.7
POLICY = FOLDER / "policy.onnx"
BARE = "A bare loop of `mj_step`"
ONE_THREAD = f"The client with {COPIES} copies and `--policy`, on one thread"
ALL_THREADS = "The same with its default threads"


class BareLoop:
    """Replays the policy's own episodes on one MjData, so that it solves the same contacts."""

    def __init__(self, episodes: int = 24) -> None:
        spec = task_file.read(QUADRUPED.task)
        spec.node[:] = [node for node in spec.node if node.tag != "push"]
        backend = MujocoBackend(QUADRUPED.robot, settings.read(spec), 1)
        env, policy, simulation = TaskEnv(spec, backend), Policy.load(POLICY), backend.simulation
        self._ticks, self._episodes = simulation.ticks, []
        for seed in range(episodes):
            env.reset(0, seed)
            outcome, controls = env.step(), []
            model, start = simulation.copies.get_model(0), simulation.positions[0].copy()
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR.value
            while not outcome.ends:
                env.act([0], [policy.act(outcome.observations[""][0])])
                controls.append(simulation.controls[0].copy())
                outcome = env.step()
            self._episodes.append((model, start, controls, simulation.positions[0].copy()))

    def rate(self, clock: Callable[[], float] = time.perf_counter) -> float:
        seconds = 0.0
        for model, start, controls, end in self._episodes:
            data = mujoco.MjData(model)
            data.qpos, began = start, clock()
            for control in controls:
                data.ctrl = control
                for _ in range(self._ticks):
                    mujoco.mj_step(model, data)
            seconds += clock() - began
            np.testing.assert_allclose(data.qpos, end, atol=1e-6)
        return sum(len(controls) for _, _, controls, _ in self._episodes) / seconds


def client_rate(*flags: str) -> float:
    return QUADRUPED.play("mujoco", COPIES, "--policy", POLICY, *flags, episodes=COPIES)[
        "steps_per_s"
    ]


def main() -> int:
    bare = BareLoop()
    # The sides take turns, so that a change in load meets all of them.
    rounds = [(bare.rate(), client_rate("--threads", "1"), client_rate()) for _ in range(ROUNDS)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    rates = dict(zip((BARE, ONE_THREAD, ALL_THREADS), medians, strict=True))
    print("\n| The quadruped in MuJoCo | Steps a second | Ratio |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rate / rates[BARE]:.2f} |")
    if rates[ONE_THREAD] < TARGET * rates[BARE]:
        print(f"The ratio on one thread is below its target of {TARGET}.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
