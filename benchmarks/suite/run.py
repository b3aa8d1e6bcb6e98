"""One run, and its curve in a file: python -m benchmarks.suite.run ROW SEED FILE RECORDING"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.suite.rows import ROWS, Row
from bridge_server import Trainer, tune_process
from bridge_server.checkpoints import write_checkpoint

_RECORDED_EPISODES = 20
# The steps so far and the mean return, wherever the window was full.
Curve = list[tuple[int, float]]


def through_the_bridge(row: Row, seed: int, recording: str) -> Curve:
    tune_process()
    task, curve = row.task, []
    if row.factor != 1:
        task = (
            f"benchmarks.suite.units:rescaled --env-arg name={task} --env-arg factor={row.factor}"
        )
    sim = f"bridge-client {row.command} {task} --num-envs {row.envs}"
    settings = {**row.settings, "input": recording} if row.taught else row.settings
    options: dict[str, Any] = {"listen": "127.0.0.1:0", "sim": sim, "return_window": row.window}
    with tempfile.TemporaryDirectory() as scratch:
        with Trainer(row.algo, settings, seed=seed, **options) as trainer:
            while (line := trainer.train())["env_steps"] <= row.steps:
                if line["episodes_in_window"] == row.window:
                    mean = line["episode_return_mean"] / row.factor
                    if row.teaches and all(mean > former for _, former in curve):
                        write_checkpoint(Path(scratch, "best"), trainer.snapshot(replay=False))
                    curve.append((line["env_steps"], mean))
                    print(*curve[-1], flush=True)
                    if row.stops and row.bar is not None and mean >= row.bar:
                        break
        if row.teaches:
            shutil.rmtree(recording, ignore_errors=True)
            with Trainer.restore(Path(scratch, "best"), record=recording, **options) as trainer:
                print("Recorded:", trainer.evaluate(_RECORDED_EPISODES))
    return curve


def by_the_peer(row: Row, seed: int) -> Curve:
    import stable_baselines3
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(gym.make(row.task))
    getattr(stable_baselines3, row.algo)("MlpPolicy", env, seed=seed).learn(row.steps)
    steps, returns = np.cumsum(env.get_episode_lengths()), env.get_episode_rewards()
    means = np.convolve(returns, np.ones(row.window) / row.window, "valid")
    curve = zip(steps[row.window - 1 :].tolist(), means.tolist(), strict=True)
    return [point for point in curve if point[0] <= row.steps]


def random_return(row: Row, seed: int) -> float:
    env, total = gym.make(row.task), 0.0
    env.action_space.seed(seed)
    for episode in range(row.window):
        env.reset(seed=seed * row.window + episode)
        while True:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            if terminated or truncated:
                break
    return total / row.window


def main(name: str, seed: str, file: str, recording: str) -> None:
    (row,) = (own for own in ROWS if own.name == name)
    curve = (
        by_the_peer(row, int(seed)) if row.peer else through_the_bridge(row, int(seed), recording)
    )
    result = {"curve": curve, "random": None if row.stops else random_return(row, int(seed))}
    (draft := Path(file).with_suffix(".draft")).write_text(json.dumps(result))
    draft.replace(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
