"""Actions that were chosen elsewhere."""

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import InvalidData
from bridge_client.wire import messages
from tests.support.wire import CHOICE, PATIENCE_S, VECTOR, ZEROS

ACT, LOGGED = messages.ACT, messages.LOGGED
both_ways = pytest.mark.parametrize("options", [{}, {"action_deadline_s": PATIENCE_S}])


@both_ways
def test_logged_and_asked_steps_mix(server, options):
    with server.connect(**options) as client, client.start_episode() as episode:
        episode.log_action([0] * 4, 2)
        asked = episode.act([1] * 4, 1.0)
        episode.log_action([2] * 4, 1, 2.0, mask=[0, 1, 1], info={"by": "hand"})
        episode.end([3] * 4, 3.0, terminated=True)
        server.wait_for(lambda: server.ended)
    assert [(row.kind, row.observation[0], row.reward, row.action) for row in server.rows] == [
        (LOGGED, 0, 0, 2),
        (ACT, 1, 1, asked),
        (LOGGED, 2, 2, 1),
        (messages.TERMINATED, 3, 3, None),
    ]
    assert (server.rows[2].mask, server.rows[2].info) == ([[False, True, True]], {"by": "hand"})
    assert (client.summary()["steps"], client.summary()["return_mean"]) == (3, 6)
    assert (server.steps, server.ended[0].whole) == (3, False)


@both_ways
def test_several_agents(server, options):
    with server.connect(roles={"r": (VECTOR, CHOICE)}, **options) as client:
        episode = client.start_episode()
        episode.join("ann")
        episode.join("bob")
        with pytest.raises(InvalidData, match=r"one for each agent in observation, \['ann'\]"):
            episode.log_action({"ann": ZEROS}, {"bob": 1})
        episode.log_action({"ann": ZEROS, "bob": ZEROS}, {"bob": 1, "ann": 2})
        episode.log_action({"ann": ZEROS}, {"ann": 0}, {"bob": 5.0})
        episode.end(terminated=True)
        server.wait_for(lambda: server.ended)
    lanes = {
        lane.agent: [(r.action, r.reward) for r in rows] for lane, rows in server.lanes.items()
    }
    assert lanes == {"ann": [(2, 0), (0, 0), (None, 0)], "bob": [(1, 0), (None, 5)]}


@pytest.mark.parametrize(
    ("action", "mask", "message"),
    [
        ([[0, 2], [0.5]], {}, r"action\[0\]\[1\]: expected a value of MultiDiscrete"),
        ([[0, 1], [1.5]], {}, r"action\[1\]\[0\]: expected a value of Box.*got 1.5"),
        ([[0, 1], [np.nan]], {}, "expected a finite"),
        ([[0, 1], [0.5]], {"mask": ([1, 1, 1, 0], None)}, r"action\[0\]\[1\]: the mask forbids 1"),
        (None, {}, "action: expected a tuple of 2"),
    ],
)
def test_a_wrong_action_is_refused_and_the_episode_lives(server, action, mask, message):
    space = spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.Box(-1, 1, (1,))])
    with server.connect(action_space=space) as client, client.start_episode() as episode:
        with pytest.raises(InvalidData, match=message):
            episode.log_action(ZEROS, action, **mask)
        episode.log_action(ZEROS, ([1, 0], 1.0), **mask)
        server.wait_for(lambda: server.rows)
    assert [[part.tolist() for part in row.action] for row in server.rows] == [[[1, 0], [1.0]]]
