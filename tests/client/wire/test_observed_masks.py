"""The mask in an observation applies, whoever the client is."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.masks import ObservedMask
from tests.support.wire import CHOICE, RawClient, Server, raw_hello

FLAGS = Box(-9, 9, (3,), np.float32)
SEEN = Dict(action_mask=FLAGS)


def masks_for(mask_space, action_space, *values):
    declaration = Declaration.single(Dict(action_mask=mask_space, z=Discrete(2)), action_space)
    observations, actions = declaration.layouts("default")
    if not (observed := ObservedMask(observations, actions)):
        return None
    masks = observed.complete(observations.pack([{"action_mask": v, "z": 0} for v in values]))
    return [None if mask is None else mask.astype(int).tolist() for mask in masks]


def test_it_is_nested_like_the_action():
    pair = Tuple([MultiBinary(2), MultiBinary(3)])
    action = Dict(arm=MultiDiscrete([2, 3]), gear=CHOICE, push=Box(0, 1))
    masks = masks_for(Dict(arm=pair), action, {"arm": ([0, 1], [1, 0, 1])})
    assert masks == [[[0, 1, 1, 0, 1]], None, None]


@pytest.mark.parametrize("action_space", [Discrete(4), Box(0, 1, (3,)), Dict(gear=CHOICE)])
def test_an_entry_that_does_not_fit_the_action_is_no_mask(action_space):
    assert masks_for(FLAGS, action_space) is None


def test_a_row_that_cannot_be_a_mask_allows_everything():
    masks = masks_for(FLAGS, CHOICE, [0, 1, 0], [0, 0, 0], [1, 0.5, 0])
    assert masks == [[[0, 1, 0], [1, 1, 1], [1, 1, 1]]]


def test_a_rows_own_mask_wins_and_a_demonstration_is_not_held_to_the_observation():
    seen = {"action_mask": [0, 1, 0]}
    with Server() as server, server.connect(SEEN) as client:
        episodes = [client.start_episode() for _ in range(3)]
        client.act(episodes[:2], [seen] * 2, masks=[None, [1, 0, 1]])
        episodes[2].log_action(seen, 0)
        server.wait_for(lambda: len(server.rows) == 3)
        assert [row.mask for row in server.rows] == [[[0, 1, 0]], [[1, 0, 1]], None]


@pytest.mark.parametrize(("deadline_s", "expected"), [(0, [[0, 1, 0]]), (1, None)])
def test_the_server_applies_it_unless_the_client_may_choose_actions(deadline_s, expected):
    roles = Declaration.single(SEEN, CHOICE).to_hello().roles
    rows = {"lanes": [1], "kinds": [messages.ACT], "rewards": [0]}
    rows["observations"] = [np.float32([0, 1, 0]).tobytes()]
    with Server() as server, RawClient(server.address) as raw:
        raw.greet(raw_hello(roles=roles, action_deadline_s=deadline_s))
        raw.step(starts=[{"episode": 1}], joins=[{"lane": 1, "episode": 1}], rows=[rows])
        assert [row.mask for row in server.rows] == [expected]
