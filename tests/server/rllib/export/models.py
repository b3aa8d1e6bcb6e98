"""Policies of many kinds with random weights, and what the server makes of them."""

import itertools

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from bridge_client.inference.graph import tensor_name
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.masks import choice_counts
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.setup.binding import bind, map_policies
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.sampling.actor import Rows

VECTOR = Box(-3, 3, (3,))
FAR = Box(np.float32([999, -1, 0]), np.float32([1001, 1, 0.01]))
IMAGE = Box(0, 255, (20, 16, 3), np.uint8)
CHOICE = Discrete(4, start=1)
FORCE = Box(np.float32([-1, 300]), np.float32([1, 500]))
EVERY_LEAF = Dict(
    {
        "a/b%": Box(-2, 2, (), np.float64),
        "half": Box(-1, 1, (2,), np.float16),
        "gear": Discrete(3, start=-1),
        "lamps": MultiBinary(2),
        "grid": Box(0, 1, (2, 5, 5), bool),
        "arm": Tuple([MultiDiscrete([[2, 3]], start=[[1, 0]]), Box(0, 9, (2,), np.uint16)]),
    }
)
EVERY_ACTION = Dict(
    push=Box(-1, 2, (2, 2), np.float64),
    free=Box(-np.inf, np.inf, ()),
    gear=CHOICE,
    lamps=MultiBinary(2),
    arm=Tuple([MultiDiscrete([2, 4, 3]), Box(-2, 2, (2,), np.int8), Box(0, 999, (1,), np.int64)]),
)
LSTM = {"model.use_lstm": True, "model.lstm_cell_size": 6}
TEAM = Declaration({"hunter": Role(VECTOR, CHOICE), "prey": Role(Discrete(5), FORCE)}, True)

single = Declaration.single
KINDS = {
    "MLP": ("PPO", single(VECTOR, FORCE), {"model.fcnet_use_layernorm": True}),
    "image": ("PPO", single(IMAGE, FORCE), {"frame_stack": 2, "model.image_features": 8}),
    "Dict": ("PPO", single(EVERY_LEAF, EVERY_ACTION), {"model.image_features": 4}),
    "LSTM": ("PPO", single(VECTOR, Tuple([FORCE, CHOICE])), LSTM),
    "masked": ("DQN", single(VECTOR, CHOICE), {"num_atoms": 3}),
    "multi-agent": ("PPO", TEAM, {**LSTM, "policy_of.hunter_0": "leader"}),
    "normalised": ("PPO", single(FAR, FORCE), {"normalize_observations": True, "frame_stack": 3}),
    "stacked Dict": (
        "PPO",
        single(EVERY_LEAF, FORCE),
        {"frame_stack": 2, "normalize_observations": True, "model.image_features": 4, **LSTM},
    ),
}


def build(algo, declaration, settings=None):
    """A policy set whose actions depend on what it observes."""
    torch.manual_seed(0)
    small = {"model.fcnet_hiddens": [8]} if isinstance(algo, str) else {}
    builder = ConfigBuilder(algo, small | (settings or {}))
    policy_map = map_policies(builder, declaration.canonical())
    policy_set = PolicySet(builder, policy_map, bind(builder, policy_map))
    shake(policy_set)
    return policy_set


def shake(policy_set):
    """Moves the weights and the normalisers, as an update does."""
    for name, policy in policy_set.policies.items():
        if isinstance(module := policy_set.module[name], torch.nn.Module):
            for value in module.parameters():
                value.data += torch.randn_like(value) / value[:1].numel() ** 0.5 / 2
        policy.observations([None] * 16, sights(policy, 16, np.random.default_rng(1)), learn=True)


def sights(policy, rows, random):
    space = policy.observations.source.space
    space.seed(int(random.integers(2**30)))
    return policy.observations.source.pack([space.sample() for _ in range(rows)])


def random_masks(policy, rows, random):
    """In each, one choice at least is legal."""

    def flags(count):
        legal = random.random((rows, count)) < 0.5
        legal[range(rows), random.integers(count, size=rows)] = True
        return legal

    leaves = policy.actions.target.leaves
    by_leaf = [[flags(count) for count in choice_counts(leaf.space)] for leaf in leaves]
    return [np.concatenate(parts, 1) if parts else None for parts in by_leaf]


def as_rows(name, policy, lanes, columns, masks):
    count = len(lanes)
    flags = policy.actions.logit_mask(masks, count) if policy.actions.takes_masks else None
    seen = policy.observations(lanes, columns, learn=False)
    return Rows(
        name, lanes, False, [messages.ACT] * count, [0.0] * count, seen, flags, [{}] * count
    )


def script(policy_set, batches=(1, 7, 64), steps=4, masked=True):
    """The server's greedy actions, as plain.py replays them. Every other step has masks."""
    arrays, random = {}, np.random.default_rng(0)
    cases = itertools.product(policy_set.policies.items(), batches)
    for episode, ((name, policy), count) in enumerate(cases):
        prefix = f"{name}/" if policy_set.policy_map.declaration.multi_agent else ""
        lanes, leaves = [object() for _ in range(count)], policy.actions.target.leaves
        for step in range(steps):
            columns = sights(policy, count, random)
            masks = (
                random_masks(policy, count, random) if masked and step % 2 else [None] * len(leaves)
            )
            rows = as_rows(name, policy, lanes, columns, masks)
            policy.actor.observe(rows)
            actions = policy.actions.to_simulator(policy.actor.act(rows, 0))
            for kind, own, values in [
                ("observation", policy.observations.source.leaves, columns),
                ("mask", leaves, masks),
                ("action", leaves, actions),
            ]:
                for leaf, value in zip(own, values, strict=True):
                    if value is not None:
                        arrays[f"{episode}|{step}|{tensor_name(prefix, kind, leaf.path)}"] = value
    return arrays
