"""Each faulty simulator with its finding, and a way to check one."""

import functools

import numpy as np
from gymnasium import spaces

import bridge_client
from tests.client.checking import faulty
from tests.client.checking.faulty import acting, keeping, observing
from tests.client.checking.sound import no_time_limit


def play(env, client):
    while True:
        with client.start_episode() as episode:
            observation, _ = env.reset(seed=episode.seed)
            reward, terminated, truncated = 0.0, False, False
            while not (terminated or truncated):
                action = episode.act(observation, reward)
                observation, reward, terminated, truncated, _ = env.step(action)
            episode.end(observation, reward, terminated=terminated)


def examine(make, loop=play, **arguments):
    env = make()
    with no_time_limit():
        return bridge_client.check(
            functools.partial(loop, env),
            observation_space=env.observation_space,
            action_space=env.action_space,
            **arguments,
        )


def found(report):
    """Without "slow", which depends on the machine's load."""
    return [finding for finding in report.findings if finding.fault != "slow"]


def wide(make):
    return type("Wide", (make,), {"observation_space": spaces.Box(-np.inf, np.inf, (4,))})


def scaled(factors, offsets=0):
    return observing(lambda cart, seen: seen * factors + offsets)


FAULTS = {
    "outside": (scaled([1, 8, 1, 1]), "error outside-space", "observation[1] left its space"),
    "no such category": (faulty.CountsFromZero, "error outside-space", 'observation["rest"][1]'),
    "nan": (faulty.Nan, "error not-finite", "observation[2]: expected a finite float32, got nan"),
    "nan reward": (faulty.NanReward, "error not-finite", "after 7 actions, with seed 0"),
    "shape": (observing(lambda cart, seen: seen[:3]), "error failure", "expected shape (4,)"),
    "constant": (scaled([1, 1, 0, 1]), "warning constant", "observation[2] never changed"),
    "black image": (faulty.BlackCamera, "warning constant", 'observation["image"] never changed'),
    "no reward": (faulty.NoReward, "warning constant", "had the return 0"),
    "large": (wide(scaled([1e3, 1, 1, 1])), "warning badly-scaled", "observation[0]: too large"),
    "tiny": (scaled([1, 1, 1, 1e-5]), "warning badly-scaled", "observation[3]: too narrow"),
    "offset": (
        wide(scaled([1, 1, 1e-3, 1], 9)),
        "warning badly-scaled",
        "observation[2]: too narrow",
    ),
    "large reward": (faulty.HugeReward, "warning badly-scaled", "reward: the largest"),
    "deaf": (faulty.Deaf, "error no-effect", "the action: changing it in"),
    "half deaf": (acting(lambda cart, a: a[[0, 0]]), "warning no-effect", "action[1]: changing"),
    "half deaf, nested": (
        acting(lambda cart, action: {**action, "x": action["y"]}, faulty.Camera),
        "warning no-effect",
        'action["x"]: changing',
    ),
    "unseeded start": (faulty.Unseeded, "error ignored-seed", "differs at the start"),
    "unseeded noise": (faulty.Gusts, "error ignored-seed", "differs at step 1"),
    "fixed seed": (faulty.FixedSeed, "warning ignored-seed", "the same first observation"),
    "kept velocity": (keeping("velocity"), "error leftover-state", "observation[2] differs at the"),
    "kept thrust": (keeping("thrust"), "error leftover-state", "differs at step 1"),
    "kept counter": (keeping("steps"), "error leftover-state", "course differs at step 1"),
    "wear": (faulty.Wearing, "error leftover-state", "depends on the episodes before"),
    "running mean": (faulty.normalizing, "error normalizer", "as running statistics do"),
    "free failure": (faulty.Strays, "error failure-pays", "will fail as soon as it can"),
    "free quitting": (faulty.Quits, "error failure-pays", "terminated within 1 step returned -1,"),
    "limit": (faulty.LimitTerminates, "error time-limit", "after exactly 40 steps"),
    "limit or crash": (faulty.LimitOrCrashTerminates, "error time-limit", "after exactly 40 steps"),
}
