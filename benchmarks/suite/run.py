"""One run, which writes its curve to a file: python -m benchmarks.suite.run ROW SEED FILE"""

import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.suite.rows import ROWS, Row
from bridge_server import Trainer, tune_process

# The steps so far and the mean return, wherever the window was full.
Curve = list[tuple[int, float]]


def through_the_bridge(row: Row, seed: int) -> Curve:
    tune_process()
    task, curve = row.task, []
    if row.factor != 1:
        task = (
            f"benchmarks.suite.units:rescaled --env-arg name={task} --env-arg factor={row.factor}"
        )
    sim = f"bridge-client {row.command} {task} --num-envs {row.envs}"
    with Trainer(
        row.algo, row.settings, listen="127.0.0.1:0", sim=sim, seed=seed, return_window=row.window
    ) as trainer:
        while (line := trainer.train())["env_steps"] <= row.steps:
            if line["episodes_in_window"] == row.window:
                curve.append((line["env_steps"], line["episode_return_mean"] / row.factor))
                if row.stops and row.bar is not None and curve[-1][1] >= row.bar:
                    break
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


def main(name: str, seed: str, file: str) -> None:
    (row,) = (own for own in ROWS if own.name == name)
    curve = (by_the_peer if row.peer else through_the_bridge)(row, int(seed))
    result = {"curve": curve, "random": None if row.stops else random_return(row, int(seed))}
    (draft := Path(file).with_suffix(".draft")).write_text(json.dumps(result))
    draft.replace(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
