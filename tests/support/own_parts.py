"""Parts of RLlib as a user would write them."""

import gymnasium
import torch
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule


class Named(gymnasium.Env):
    observation_space = spaces.Dict(speed=spaces.Box(0, 2000, (2,)), gear=spaces.Discrete(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {"action_mask": [1, 0, 1]}

    def step(self, action):
        assert action != 1
        observation = {"speed": self.np_random.normal(1000, 5, 2), "gear": 2}
        return observation, 1.0, self.np_random.random() < 0.2, False, {"action_mask": [1, 0, 1]}


class Gearbox(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.layer = torch.nn.Linear(2, self.model_config["outputs"])

    def _forward(self, batch, **_):
        assert (batch["obs"]["gear"] == 2).all()
        return {"action_dist_inputs": self.layer(batch["obs"]["speed"] / 1000)[:, :3]}

    def compute_values(self, batch, embeddings=None):
        return self.layer(batch["obs"]["speed"] / 1000)[:, 3]


def small():
    return PPOConfig().training(train_batch_size_per_learner=32, minibatch_size=16, num_epochs=1)


def gearbox():
    return small().rl_module(rl_module_spec=RLModuleSpec(Gearbox, model_config={"outputs": 4}))
