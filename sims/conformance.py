"""The Python client playing the simulator of docs/conformance.md."""

import itertools
import os
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

import bridge_client

COUNTER = spaces.Box(-np.inf, np.inf, (5,))
CHOICE: spaces.Space = spaces.Discrete(3, start=1)
PARTS = spaces.Dict(
    bits=spaces.MultiBinary(3),
    choices=spaces.MultiDiscrete([2, 3], start=[0, -1]),
    half=spaces.Box(-1, 1, (2,), np.float16),
    image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
    wide=spaces.Box(-1, 1, (2, 3), np.float64),
)
AGENTS: dict[str | int, str] = {"ann": "first", 7: "second"}


class Counter:
    def __init__(self, episode: bridge_client.Episode, k: int) -> None:
        self.episode, self.k = episode, k
        self.t = self.action = 0
        self.reward = 0.0

    def observe(self) -> list[int]:
        seed = -1 if self.episode.seed is None else self.episode.seed
        return [self.k, self.t, self.action, seed, self.episode.options.get("level", 0)]

    def apply(self, action: int) -> None:
        self.t, self.action, self.reward = self.t + 1, action, self.t + action / 8

    def is_over(self) -> bool:
        return self.t == 2 + self.k % 3

    def end(self, observation: Any, reward: Any) -> None:
        self.episode.end(observation, reward, terminated=self.k % 2 == 0, stats={"length": self.t})


def play_alone(sim: Counter, play: str) -> None:
    while not sim.is_over():
        extras: dict[str, Any] = {}
        if play == "masks":
            extras = {"mask": np.arange(3) != sim.t % 3, "info": {"t": sim.t}}
        if play == "logged" and sim.t % 2:
            sim.episode.log_action(sim.observe(), 3, sim.reward)
            sim.apply(3)
            continue
        try:
            sim.apply(sim.episode.act(sim.observe(), sim.reward, **extras))
        except bridge_client.InvalidData as refusal:
            print(refusal, flush=True)
            sim.apply(sim.episode.act(sim.observe(), sim.reward, **extras))
    sim.end(sim.observe(), sim.reward)


def play_spaces(sim: Counter, play: str) -> None:
    parts = {key: np.zeros(space.shape or ()) for key, space in PARTS.items()}
    while not sim.is_over():
        action, parts = sim.episode.act((sim.observe(), parts), sim.reward)
        sim.apply(action)
    sim.end((sim.observe(), parts), sim.reward)


def play_agents(sim: Counter, play: str) -> None:
    for agent, role in AGENTS.items():
        sim.episode.join(agent, role)
    while not sim.is_over():
        mover, rewards = list(AGENTS)[sim.t % 2], dict.fromkeys(AGENTS, sim.reward)
        sim.apply(sim.episode.act({mover: sim.observe()}, rewards, state=[sim.k, sim.t])[mover])
    sim.end(dict.fromkeys(AGENTS, sim.observe()), dict.fromkeys(AGENTS, sim.reward))


def play_batch(client: bridge_client.Client) -> None:
    fresh = (Counter(client.start_episode(), k) for k in itertools.count())
    sims = list(itertools.islice(fresh, 3))
    while True:
        asked = zip(*((sim.episode, sim.observe(), sim.reward) for sim in sims), strict=True)
        for index, action in enumerate(client.act(*asked)):
            sim = sims[index]
            sim.apply(action)
            if sim.is_over():
                sim.end(sim.observe(), sim.reward)
                sims[index] = next(fresh)


def connect(play: str) -> bridge_client.Client:
    if play == "agents":
        roles = {"second": (COUNTER, spaces.Discrete(2, start=4)), "first": (COUNTER, CHOICE)}
        return bridge_client.connect(roles=roles, state_space=spaces.Box(-np.inf, np.inf, (2,)))
    options: dict[str, Any] = {"observation_space": COUNTER, "action_space": CHOICE}
    if play == "spaces":
        options = {name: spaces.Tuple([space, PARTS]) for name, space in options.items()}
    elif play == "signals":
        observed = ["k", ("t", "steps"), "action", "seed", "level"]
        options.update(observation_signals=observed, action_signals="choice", period_s=0.25)
    elif play == "local":
        options.update(inference_mode="local")
    elif play == "deadline":
        options.update(action_deadline_s=0.05, fallback_action=2)
    return bridge_client.connect(**options)


def main(play: str) -> None:
    with connect(play) as client:
        if play == "batch":
            play_batch(client)
        for k in itertools.count():
            with client.start_episode(train=play != "evaluation" or k % 2 == 0) as episode:
                player = {"agents": play_agents, "spaces": play_spaces}.get(play, play_alone)
                player(Counter(episode, k), play)


if __name__ == "__main__":
    try:
        main(os.environ.get("BRIDGE_PLAY", "single"))
    except bridge_client.BridgeError as error:
        sys.exit(str(error))
