"""The parts with which the fast actor acts on images and keeps rows."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from bridge_server.rllib.acting.direct_actor import RolloutStorage
from bridge_server.rllib.acting.numpy_policy import NumpyPolicy
from bridge_server.rllib.models.modules import ActorCritic


@given(st.lists(st.integers(1, 9) | st.floats(0, 1), max_size=30))
def test_rollout_storage_keeps_each_row_until_it_is_released_and_then_reuses_its_room(moves):
    storage, kept, serial, most = RolloutStorage(), {}, 0, 0
    for move in moves:
        if isinstance(move, int):
            slots, values = storage.claim(move), np.arange(serial, serial := serial + move)
            assert kept.keys().isdisjoint(slots)
            storage.put(np.array(slots), {"flat": values, "nest": {"a": (values[:, None] * 2.0,)}})
            kept |= zip(slots, values.tolist(), strict=True)
        else:
            storage.release(leaving := list(kept)[: int(move * len(kept))])
            kept = {slot: value for slot, value in kept.items() if slot not in leaving}
        most = max(most, len(kept))
        if kept:
            slots = np.array(list(kept))
            assert storage.take(slots, "flat").tolist() == list(kept.values())
            assert storage.take(slots, "nest")["a"][0].tolist() == [[2 * v] for v in kept.values()]
            assert slots.max() < 2 * most


@pytest.mark.parametrize("actions", [spaces.Discrete(4), spaces.Box(-1, 1, (2,))])
@pytest.mark.parametrize(
    ("shape", "model"),
    [
        ((84, 84, 4), {}),
        ((21, 50, 3), {"fcnet_use_layernorm": True, "free_log_std": False}),
        ((9, 9, 1), {"conv_filters": [[4, 3, 2, "valid"]], "conv_activation": "tanh"}),
    ],
)
def test_the_quick_way_with_images_gives_the_modules_output(shape, model, actions):
    torch.manual_seed(0)
    pixels = spaces.Box(0, 255, shape, np.uint8)
    first = ActorCritic(observation_space=pixels, action_space=actions, model_config=model)
    assert NumpyPolicy.suits(first)
    module, numpy_policy = copy.deepcopy((first, NumpyPolicy(first)))
    module.load_state_dict({k: torch.randn_like(v) / 8 for k, v in module.state_dict().items()})
    for rows in (2, 5, 1):
        images = torch.randint(256, (rows, *shape), dtype=torch.uint8)
        expected = module.forward_inference({"obs": images})["action_dist_inputs"].detach()
        found = numpy_policy(images.numpy(), None, explore=False)["action_dist_inputs"]
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_threads_that_share_a_policy_each_see_their_own_image(monkeypatch):
    def convolve_together(*arguments):
        both.wait(60)
        return convolve(*arguments)

    def logits(image):
        return numpy_policy(image, None, explore=False)["action_dist_inputs"].tolist()

    pixels = spaces.Box(0, 255, (20, 20, 3), np.uint8)
    numpy_policy = NumpyPolicy(
        ActorCritic(observation_space=pixels, action_space=spaces.Discrete(2), model_config={})
    )
    images = [np.full((1, *pixels.shape), shade, np.uint8) for shade in (0, 255)]
    alone, both, convolve = list(map(logits, images)), threading.Barrier(2), torch.conv2d
    monkeypatch.setattr(torch.nn.functional, "conv2d", convolve_together)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(logits, images)) == alone
    assert alone[0] != alone[1]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 15, (20, 20, 3), np.uint8),
        spaces.Box(1, 255, (20, 20, 3), np.uint8),
        spaces.Box(0, 255, (3, 20, 20), np.uint8),
        spaces.Box(0, 255, (20, 20, 3), np.float32),
    ],
)
def test_other_images_are_left_to_the_module(space):
    module = ActorCritic(observation_space=space, action_space=spaces.Discrete(2), model_config={})
    assert not NumpyPolicy.suits(module)
