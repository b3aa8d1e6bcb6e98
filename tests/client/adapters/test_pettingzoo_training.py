"""Every step of a PettingZoo environment reaches the learner, once and in its place."""

from collections import defaultdict

import numpy as np
import pytest
from pettingzoo.classic.tictactoe import tictactoe
from ray.rllib.algorithms.ppo import PPOConfig

from bridge_server import Trainer
from sims import crowd
from tests.server.envs.simulators import playing

# For each agent, in order: [observation, action, reward]. The client runs on a thread.
PLAYED = defaultdict(list)
TICKS = []


def plain(observation):
    while isinstance(observation, dict):
        observation = observation["observation"]
    return np.ravel(observation).tolist()


class WatchedCrowd(crowd.Crowd):
    def reset(self, seed=None, options=None):
        self.seen, infos = super().reset(seed)
        return self.seen, infos

    def step(self, actions):
        results = super().step(actions)
        for agent, action in actions.items():
            PLAYED[agent].append([plain(self.seen[agent]), action, results[1][agent]])
        TICKS.append(None)
        self.seen = results[0]
        return results


class WatchedTicTacToe(tictactoe.raw_env):
    def step(self, action):
        if action is None:
            return super().step(None)
        seen = self.observe(self.agent_selection)
        assert seen["action_mask"][action]
        PLAYED[self.agent_selection].append([plain(seen), action, 0])
        TICKS.append(None)
        super().step(action)
        for agent, reward in self.rewards.items():
            if reward:
                PLAYED[agent][-1][2] += reward


@pytest.mark.parametrize(
    ("name", "policies"),
    [("WatchedCrowd", {"walker", "drone"}), ("WatchedTicTacToe", {"player"})],
)
def test_no_action_is_illegal_and_no_step_is_lost(name, policies):
    PLAYED.clear(), TICKS.clear()
    learned, modules = defaultdict(list), set()

    def on_sample_end(samples, **_):
        for chunk in samples:
            modules.add(chunk.module_id)
            assert chunk.agent_id.startswith(chunk.module_id)
            learned[chunk.agent_id] += [
                [plain(chunk.get_observations(t)), chunk.get_actions(t), chunk.get_rewards(t)]
                for t in range(len(chunk))
            ]

    config = PPOConfig().callbacks(on_sample_end=on_sample_end)
    settings = {"train_batch_size": 128, "minibatch_size": 64, "num_epochs": 1}
    trainer = Trainer(config, settings, listen="127.0.0.1:0", seed=0)
    # A client whose simulator met an illegal action would not exit with 0.
    with playing(trainer, "pettingzoo", f"{__name__}:{name}"):
        for _ in range(3):
            trainer.train()
        due = {agent: len(steps) for agent, steps in PLAYED.items()}
        trainer.train()
        counted = trainer.status()["env_steps"]
    assert modules == policies
    assert len(TICKS) - 1 <= counted <= len(TICKS)
    for agent, played in PLAYED.items():
        assert len(learned[agent]) >= due[agent] > 20
        assert learned[agent] == played[: len(learned[agent])]
