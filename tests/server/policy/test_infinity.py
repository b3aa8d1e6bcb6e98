"""An infinite reading is told from every finite one, alike in training, acting and export."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from bridge_client import Policy
from bridge_server import load_policy
from bridge_server.policy.observations import Normalizer
from bridge_server.rllib.export.exporter import export_checkpoint
from tests.support.harness import bench

PUSH = spaces.Box(-100, 100, (1,))


def ranging(client, dtype):
    """Two sensors, which have no echo in half of their readings."""
    random = np.random.default_rng(0)
    while True:
        with client.start_episode() as episode:
            for step in range(5):
                seen = np.where(random.random(2) < 0.5, [np.inf, -np.inf], random.normal(5, 2, 2))
                episode.act(seen.astype(dtype), float(step))
            episode.end(seen, terminated=False)


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (np.float32, {}),
        (np.float64, {}),
        (np.float16, {"frame_stack": 2}),
        (np.float64, {"normalize_observations": True, "model.normalize_inputs": False}),
    ],
)
def test_infinity_has_an_action_of_its_own_wherever_the_policy_runs(tmp_path, dtype, settings):
    space = spaces.Box(-np.inf, np.inf, (2,), dtype)
    with bench("PPO", settings) as run:
        run.start(ranging, dtype, observation_space=space, action_space=PUSH)
        for _ in range(3):
            run.trainer.train()
        run.trainer.save(tmp_path / "saved")
    (tmp_path / "policy.onnx").write_bytes(export_checkpoint(tmp_path / "saved"))
    largest = min(np.finfo(dtype).max, np.finfo(np.float32).max)
    observations = [[5, 5], [largest, 5], [np.inf, 5], [5, -largest], [5, -np.inf]]
    actions = []
    for policy in (load_policy(tmp_path / "saved"), Policy.load(tmp_path / "policy.onnx")):
        actions.append([policy.copy().act(np.array(seen, dtype)).item() for seen in observations])
    np.testing.assert_allclose(*actions, atol=1e-4)
    assert np.diff(np.sort(actions[0])).min() > 1e-3


def test_the_learner_scales_by_the_finite_readings_and_sees_infinity_beyond_them():
    space = spaces.Box(-np.inf, np.inf, (2,))
    with bench("PPO", {"train_batch_size": 256}) as run:
        run.start(ranging, "f4", observation_space=space, action_space=PUSH)
        batches = run.spy()
        run.trainer.train()
        (leaf,) = run.learner.module["default_policy"].encoder.leaves
        seen = np.concatenate([batch["default_policy"]["obs"] for batch in batches])
        inputs = leaf(torch.from_numpy(seen)).numpy()
    np.testing.assert_allclose([leaf.offset, 1 / leaf.scale], [[5, 5], [2, 2]], atol=0.5)
    infinite = np.abs(seen) > 100
    assert set(inputs[infinite].round(4)) == {12, -12}
    assert np.abs(inputs[~infinite]).max() <= 5


@pytest.mark.parametrize("rows", [1, 50])
def test_missing_readings_do_not_shrink_the_variance(rows):
    random, normalizer = np.random.default_rng(0), Normalizer((1,))
    values = random.normal(5, 2, (2000, 1))
    values[100:][random.random(1900) < 0.8] = np.inf
    for part in values.reshape(-1, rows, 1):
        normalizer.update(part)
    np.testing.assert_allclose([normalizer.mean, normalizer.variance], [[5], [4]], rtol=0.15)
