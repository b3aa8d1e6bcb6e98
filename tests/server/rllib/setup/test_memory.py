"""Large images: what does not fit is refused, and what does is held and computed sparingly."""

import re

import numpy as np
import pytest
import torch
from gymnasium import spaces

import bridge_client
from bridge_server import ConfigError
from bridge_server.config.model_settings import ModelSettings
from bridge_server.rllib.acting import direct_actor
from bridge_server.rllib.models import networks
from bridge_server.rllib.setup import memory
from tests.support.harness import bench

CAMERA = spaces.Box(0, 255, (480, 640, 3), np.uint8)
SPACES = {"observation_space": CAMERA, "action_space": spaces.Discrete(2)}


@pytest.mark.parametrize(
    ("algo", "name"), [("PPO", "train_batch_size"), ("DQN", "replay_buffer_config.capacity")]
)
def test_the_refusal_at_the_hello_names_a_setting_that_fits(algo, name, monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 4e9)
    refused = pytest.raises(bridge_client.BridgeError, match=r"921,600 bytes.* has 4\.0 GB")
    with bench(algo, {name: 4096}) as run, refused as caught:
        bridge_client.connect(run.trainer.address, timeout_s=5, **SPACES)
    most = int(re.search(rf"--set {name}=(\d+), or observations of", str(caught.value))[1])
    assert most > 1000
    with bench(algo, {name: most}) as run:
        bridge_client.connect(run.trainer.address, timeout_s=5, **SPACES).close()
        if algo == "PPO":
            assert run.trainer.algorithm
            with pytest.raises(ConfigError, match="What would fit"):
                run.trainer.reset_config({name: 2 * most})


@pytest.mark.parametrize("rows", [(7,), (2, 3)])
def test_images_in_parts_give_the_same_outputs_and_gradients_and_keep_less(rows, monkeypatch):
    torch.manual_seed(0)
    encoder = networks.Encoder(spaces.Box(0, 255, (24, 32, 3), np.uint8), ModelSettings())
    images = torch.randint(256, (*rows, 24, 32, 3), dtype=torch.uint8)

    def compute():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            outputs = encoder.features(images)
        gradients = torch.autograd.grad(outputs.square().sum(), [*encoder.leaves.parameters()])
        return (outputs, *gradients), sum(tensor.nbytes for tensor in kept)

    whole, much = compute()
    monkeypatch.setattr(networks, "_MOST_PIXELS", 1)
    monkeypatch.setattr(networks, "_PIXELS_OF_PART", 2 * 24 * 32 * 3)
    parts, little = compute()
    torch.testing.assert_close(parts, whole)
    assert little <= images.nbytes < much / 4


def test_rows_survive_when_the_storage_gives_its_free_slots_back(monkeypatch):
    monkeypatch.setattr(direct_actor, "_MOST_IDLE_BYTES", 100)
    storage = direct_actor.RolloutStorage()
    slots = storage.claim(50)
    storage.put(np.array(slots), {"seen": np.arange(50.0) + 1e9})
    storage.release(slots[:48])
    assert storage.take(np.array(slots[48:]), "seen").tolist() == [1e9 + 48, 1e9 + 49]
    assert not storage._freed_bytes
