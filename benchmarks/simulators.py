"""The benchmark's own simulators. Each runs as: python -m benchmarks.simulators NAME ..."""

import contextlib
import json
import statistics
import sys
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import bridge_client
from benchmarks import meter

FAST_S, SLOW_S = 0.002, 0.2
WARM_UP_S = 0.3


class Camera(gymnasium.Env):
    """Costs next to nothing, and its episodes last 100 steps."""

    observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = spaces.Discrete(4)

    def __init__(self, _: Any = None) -> None:
        self._frames = np.random.default_rng(0).integers(256, size=(8, 84, 84, 4), dtype=np.uint8)
        self._step = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._step = 0
        return self._frames[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._step += 1
        return self._frames[self._step % 8], 1.0, self._step == 100, False, {}


def slow_hopper() -> gymnasium.Env:
    """Its step waits 20 ms, as for a robot or for a simulator on another machine."""
    return gymnasium.wrappers.TransformReward(
        gymnasium.make("Hopper-v5"), lambda reward: time.sleep(0.02) or reward
    )


def connect(env: gymnasium.Env, **options: Any) -> bridge_client.Client:
    return bridge_client.connect(
        observation_space=env.observation_space, action_space=env.action_space, **options
    )


def play(client: Any, env: gymnasium.Env, pause_s: Any, trips: list[float]) -> None:
    """Plays an episode, with a pause for each step that depends on the episode's options."""
    with client.start_episode() as episode:
        observation, _ = env.reset(seed=episode.seed)
        reward, terminated, truncated, pause = 0.0, False, False, pause_s(episode.options)
        while not (terminated or truncated):
            asked = time.perf_counter()
            action = episode.act(observation, reward)
            trips.append(time.perf_counter() - asked)
            if pause:
                time.sleep(pause)
            observation, reward, terminated, truncated, _ = env.step(action)
        episode.end(observation, reward, terminated=terminated)


def paced(name: str) -> None:
    """Takes 2 ms for a step, or 200 ms while the option `slow` names it."""
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    with connect(env, name=name) as client:
        while True:
            play(client, env, lambda own: SLOW_S if own.get("slow") == name else FAST_S, [])


def round_trip(seconds: str) -> None:
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    trips: list[float] = []
    with connect(env) as client:
        play(client, env, lambda _: 0, trips)  # It waits for the algorithm to be built.
        for duration in (WARM_UP_S, float(seconds)):
            trips, limit = [], time.monotonic() + duration
            while time.monotonic() < limit:
                play(client, env, lambda _: 0, trips)
        print(json.dumps({"p50_us": 1e6 * statistics.median(trips)}), flush=True)


def real_time(mode: str, hertz: str, count: str, seconds: str) -> None:
    """Steps `count` CartPoles by the clock until they are solved, and notes each tick's wait."""
    meter.install()
    envs = [gymnasium.make("CartPole-v1", disable_env_checker=True) for _ in range(int(count))]
    period, ticks = 1 / float(hertz), []
    client = connect(envs[0], inference_mode=mode, action_deadline_s=period, fallback_action=0)
    episodes = [client.start_episode() for _ in envs]
    seen = [env.reset(seed=episode.seed)[0] for env, episode in zip(envs, episodes, strict=True)]
    rewards, due = [0.0] * len(envs), time.monotonic()
    limit = due + float(seconds)
    while not meter.score.solved and due < limit:
        misses, asked = client.summary()["deadline_misses"], time.time()
        actions = client.act(episodes, seen, rewards)
        waited = time.time() - asked
        ticks.append((asked, waited, client.summary()["deadline_misses"] > misses))
        for index, (env, action) in enumerate(zip(envs, actions, strict=True)):
            seen[index], rewards[index], terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                episodes[index].end(seen[index], rewards[index], terminated=terminated)
                episodes[index] = client.start_episode()
                seen[index], rewards[index] = env.reset(seed=episodes[index].seed)[0], 0.0
        due = max(due + period, time.monotonic())
        time.sleep(max(due - time.monotonic(), 0))
    meter.note("finished", ticks=ticks, solved=meter.score.solved, steps=meter.score.steps)
    with contextlib.closing(client):
        time.sleep(60)  # A simulator that ends would be launched again.


if __name__ == "__main__":
    {"paced": paced, "round-trip": round_trip, "real-time": real_time}[sys.argv[1]](*sys.argv[2:])
