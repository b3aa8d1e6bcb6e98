"""Several agents on one connection."""

import re

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import InvalidData
from bridge_client.wire.messages import ACT, TERMINATED, TRUNCATED
from tests.support.wire import CHOICE, VECTOR, ZEROS

ROLES = {"scout": (VECTOR, CHOICE), "base": (spaces.Discrete(5, start=2), VECTOR)}


@pytest.fixture
def client(server):
    with server.connect(roles=ROLES, state_space=CHOICE) as client:
        yield client


def lanes(server):
    server.wait_for(lambda: server.ended)
    found = [
        (lane.agent, [(row.kind, row.reward) for row in rows])
        for lane, rows in sorted(server.lanes.items(), key=lambda item: item[0].number)
    ]
    return found


def test_agents_keep_their_ids_and_roles_whatever_the_order_of_roles(server, client):
    with server.connect(roles=dict(reversed(ROLES.items())), state_space=CHOICE) as other:
        for each in (client, other):
            episode = each.start_episode()
            for agent, role in ((0, "scout"), ("0", "scout"), (np.int64(-7), "base")):
                episode.join(agent, role)
            actions = episode.act({0: ZEROS, -7: 3, "0": ZEROS}, state=2)
            assert list(actions) == [0, -7, "0"]
            assert actions[0] in CHOICE
            assert actions[-7] in VECTOR
    expected = [(0, "scout"), ("0", "scout"), (-7, "base")]
    assert [(lane.agent, lane.role) for lane in server.lanes] == expected * 2
    assert server.states == [[2], [2]]


def test_rewards_between_turns_add_up(server, client):
    episode = client.start_episode()
    episode.join("x", "scout")
    episode.join("o", "scout")
    episode.act({"x": ZEROS})
    episode.act({"o": ZEROS}, {"x": 1.0})
    episode.act({"o": ZEROS}, {"x": 2.0, "o": 8.0})
    episode.act({"x": [1, 2, 3, 4]}, {"x": 4.0})
    episode.end(reward={"x": 16.0, "o": -16.0}, terminated=True)
    assert lanes(server) == [
        ("x", [(ACT, 0), (ACT, 7), (TERMINATED, 16)]),
        ("o", [(ACT, 0), (ACT, 8), (TERMINATED, -16)]),
    ]
    assert (server.ended[0].total_reward, server.ended[0].steps) == (15, 4)
    assert (client.summary()["return_mean"], client.summary()["steps"]) == (15, 4)


def test_an_agent_leaves_and_returns_within_one_message(ends_wait, server, client):
    episode = client.start_episode()
    episode.join("a", "scout")
    episode.act({"a": ZEROS})
    episode.leave("a", ZEROS, 1.0, terminated=False)
    episode.join("a", "base")
    episode.join("late", "base")
    episode.act({"a": 2})
    assert server.hub.steps_received == 2
    episode.end({"a": 3}, {"late": 2.0}, terminated={"a": False, "late": True})
    client.close()
    assert lanes(server) == [
        ("a", [(ACT, 0), (TRUNCATED, 1)]),
        ("a", [(ACT, 0), (TRUNCATED, 0)]),
        ("late", [(TERMINATED, 2)]),
    ]


def test_wrong_calls_show_the_expected_form_and_the_connection_lives(server, client):
    episode = client.start_episode()
    episode.join("ann", "scout")
    seen = {"ann": ZEROS}
    episode.act(seen)
    wrong_calls = {
        "expected a mapping such as {'ann': reward}, got 1.0": lambda: episode.act(seen, 1.0),
        "such as {'ann': observation}": lambda: episode.act(ZEROS),
        "such as {'ann': mask}": lambda: episode.act(seen, mask=[1, 1, 1]),
        'Did you mean "ann"?': lambda: episode.act({"anne": ZEROS}),
        "agent 'bob' is not in this episode": lambda: episode.act(seen, {"bob": 1.0}),
        "agent 'ann': observation: expected shape (4,)": lambda: episode.act({"ann": [1]}),
        "reward['ann']: expected a finite": lambda: episode.act({}, {"ann": np.nan}),
        "state: expected a value of Discrete(3)": lambda: episode.act(seen, state=3),
        "has joined already": lambda: episode.join("ann", "scout"),
        'Did you mean "scout"?': lambda: episode.join("bob", "scouts"),
        "role: expected one of": lambda: episode.join("bob"),
        "agent: expected a str or an int": lambda: episode.join(1.5, "scout"),
        "agent 'ann' is missing": lambda: episode.end(terminated=False),
        "terminated['ann']: expected True": lambda: episode.end(terminated={"__all__": True}),
    }
    for message, call in wrong_calls.items():
        with pytest.raises(InvalidData, match=re.escape(message)):
            call()
    episode.end(seen, {"ann": 1.0}, terminated=False)
    assert lanes(server) == [("ann", [(ACT, 0), (TRUNCATED, 1)])]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({}, "expected the roles ['base', 'scout'], got one agent"),
        ({"roles": ROLES}, "state_space: expected Discrete(3), got nothing"),
        ({"roles": {**ROLES, "base": ROLES["scout"]}}, 'roles["base"].observation_space: exp'),
    ],
)
def test_other_roles_are_refused(server, client, declared, message):
    with pytest.raises(InvalidData, match=re.escape(message)):
        server.connect(**declared)
