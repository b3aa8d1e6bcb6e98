"""Tasks in the words of version 0.1.0. released.json has their episodes, from scalar code."""

import numpy as np

TANKS = """
step: 5
horizon: 120
act: [{variable: pump, min: 0, max: 1}]
observe:
  - {variable: [upper, lower, wanted], from: 0.4, scale: 4}
  - {variable: lower, from: wanted, scale: 10}
option: {levels: [0.15, 0.65]}
set_point: {wanted: {value: $levels, every: 60}}
reset: {upper: [0.1, 0.7], lower: [0.1, 0.7], valve: [0.9, 1]}
reward: [{variable: lower, target: wanted, shape: abs, weight: -2}]
"""
PLANT = """
step: 0.5
communication_step: 0.25
horizon: 12
act: [gear, u, on]
observe: [{variable: x, from: goal, scale: 0.5}, {variable: time, encode: sin_cos}, mode, push]
set_point: {goal: {value: [-1, 1], every: 3}, push: {value: [0, 0.5], every: 2}}
reset: {time: [0, 5], x: [-1, 1], mode: [1, 10], break_at: [2, 9], end_at: [7, 14]}
reward:
  - {variable: x, target: goal, shape: square, weight: -1}
  - {action: abs, weight: -0.1}
success: {variable: x, within: [1, 3], reward: 5}
failure: {variable: x, below: -4}
"""
# With no seed, an episode's generator goes on from the last one's.
SEEDS = [0, None, 1, 2, None, *range(3, 12)]


def play(env, seeds):
    """Each episode's length, ending, statistics, and weighted sums of what it gave."""
    random, episodes = np.random.default_rng(0), []
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        steps, seen, earned = 0, observation.astype(float), 0.0
        while not info:
            action = random.uniform(0, 1, 1)
            if env.action_space.shape is None:
                discrete = [random.integers(1, 4), random.integers(2)]
                action = {"continuous": random.uniform(-2, 2, 2), "discrete": discrete}
            observation, reward, terminated, _, info = env.step(action)
            steps += 1
            seen, earned = seen + steps * observation.astype(float), earned + steps * reward
        stats = {name: float(value) for name, value in sorted(info["stats"].items())}
        episodes.append([steps, float(terminated), earned, *seen.tolist(), *stats.values()])
    return episodes
