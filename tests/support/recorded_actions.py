"""Holds checkpoints against recorded actions, and trains them on."""

import json
import tarfile
import threading

import numpy as np
import pytest
import torch
import tree

import bridge_client
from bridge_client.wire.layout import Layout
from bridge_server import Trainer, load_policy
from bridge_server.checkpoints import declaration_from_json, read_checkpoint
from bridge_server.importing.conversion import import_checkpoint
from bridge_server.rllib.state.snapshot import policy_set_of


def declaration_of(checkpoint):
    return declaration_from_json(read_checkpoint(checkpoint, ()).content["spaces"])


def to_json(value):
    return json.dumps(value, default=lambda array: array.tolist())


def greedy_actions(checkpoint, observations):
    """The actions over one episode."""
    policy = load_policy(checkpoint)
    return [policy.act(observation) for observation in observations]


def assert_same_actions(found, expected):
    """Choices must be equal. Real numbers may differ as two CPUs' arithmetic does."""
    found, expected = (
        np.concatenate([np.ravel(leaf) for leaf in tree.flatten(actions)]).astype(float)
        for actions in (found, expected)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def start_random_simulator(address, declaration):
    """A simulator in a thread, with episodes of six steps. It ends when its trainer closes."""
    if declaration.multi_agent:
        spaces = {"roles": declaration.roles, "state_space": declaration.state_space}
    else:
        spaces = declaration.roles["default"]._asdict()
    for space in [role.observation_space for role in declaration.roles.values()]:
        space.seed(0)

    def play():
        with bridge_client.connect(address, timeout_s=120, **spaces) as client:
            while True:
                with client.start_episode() as episode:
                    _play_episode(episode, declaration)

    thread = threading.Thread(target=play, daemon=True)
    thread.start()
    return thread


def _play_episode(episode, declaration):
    def step(reward):
        seen = {name: role.observation_space.sample() for name, role in declaration.roles.items()}
        if not declaration.multi_agent:
            return seen["default"], reward
        return seen, dict.fromkeys(seen, reward)

    def state():
        return (
            {"state": declaration.state_space.sample()}
            if declaration.state_space is not None
            else {}
        )

    for name in declaration.roles if declaration.multi_agent else ():
        episode.join(name, name)
    for count in range(6):
        episode.act(*step(float(count % 3)), **state())
    episode.end(*step(1.0), terminated=True, **state())


def train_on(checkpoint, destination, iterations=1):
    """Restores a checkpoint, trains, saves, and returns the last line of metrics."""
    with Trainer.restore(checkpoint, listen="127.0.0.1:0") as trainer:
        simulator = start_random_simulator(trainer.address, declaration_of(checkpoint))
        for _ in range(iterations):
            line = trainer.train()
        trainer.save(destination)
    simulator.join()
    return line


def unpack(archive, directory):
    with tarfile.open(archive) as opened:
        opened.extraction_filter = getattr(tarfile, "data_filter", None)
        opened.extractall(directory)


def assert_imports_exactly(source, destination):
    """Holds an import against RLlib's own record.

    Returns the largest difference in a logit, relative where logits exceed 1, as on raw pixels.
    """
    import_checkpoint(source, destination)
    saved, policy = read_checkpoint(destination), load_policy(destination)
    policy_set = policy_set_of(saved, None)
    records = json.loads(source.with_suffix(".json").read_text())
    assert records.keys() == policy_set.policies.keys()
    worst = 0.0
    for name, record in records.items():
        observations = record["observations"]
        logits, values = _outputs(policy_set, name, observations)
        np.testing.assert_allclose(logits, record["logits"], atol=2e-6, rtol=1e-5)
        worst = max(worst, np.abs(logits - record["logits"]).max() / max(1, np.abs(logits).max()))
        if "values" in record:
            np.testing.assert_allclose(values, record["values"], atol=2e-6, rtol=1e-5)
        if len(records) == 1:
            actions = [policy.act(seen) for seen in observations]
        else:
            actions = [policy.act({name: seen})[name] for seen in observations]
        assert_same_actions(actions, record["actions"])
        assert saved.content["coefficients"][name]["kl_coeff"] == pytest.approx(record["kl_coeff"])
        _assert_moments_belong(saved.tensors, name, record["sums_of_weights_and_moments"])
    return worst


def _outputs(policy_set, name, observations):
    """The logits and values over one episode."""
    convert, module = policy_set.policies[name].observations, policy_set.module[name]
    columns = Layout(policy_set.policy_map.roles[name].observation_space, "").pack(observations)
    columns = convert(range(len(observations)), columns, learn=False)
    batch = {"obs": convert.layout.join([torch.tensor(column)[None] for column in columns])}
    batch["state_in"] = {key: value[None] for key, value in module.get_initial_state().items()}
    with torch.no_grad():
        logits = module.forward_inference(batch)["action_dist_inputs"]
        return logits[0].numpy(), module.compute_values(batch)[0].numpy()


def _assert_moments_belong(tensors, policy, sums):
    """Each of Adam's moments is with the weight that RLlib had it for."""
    weight_sums, moment_sums = np.transpose(sums)
    matched = 0
    for name, weight in tensors["weights"].items():
        moment = tensors["optimizers"].get(f"{name}/exp_avg")
        same = np.isclose(weight_sums, weight.sum(), rtol=1e-5, atol=1e-6)
        if name.startswith(f"{policy}/") and moment is not None and same.any():
            assert np.isclose(moment_sums[same], moment.sum(), rtol=1e-4, atol=1e-6).any(), name
            matched += 1
    # The two first layers may have absorbed a change of units.
    assert matched >= len(sums) - 4
