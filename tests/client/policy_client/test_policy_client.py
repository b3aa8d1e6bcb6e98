"""Scripts that were written for RLlib's PolicyClient."""

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import BridgeError, InvalidData, PolicyClient, ServerUnavailable
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration, Role
from sims import counter
from tests.support.policies import path_of, spaces_of
from tests.support.processes import free_address
from tests.support.wire import (
    CHOICE,
    PATIENCE_S,
    VECTOR,
    ZEROS,
    Server,
    counter_episodes,
    in_thread,
)

SPACES = {"observation_space": VECTOR, "action_space": CHOICE}


@pytest.fixture
def client(server):
    with PolicyClient(server.address, "remote", **SPACES) as client:
        yield client


def rewards_by_agent(server):
    return sorted((lane.agent, [row.reward for row in rows]) for lane, rows in server.lanes.items())


@pytest.mark.parametrize(("mode", "kind"), [("remote", messages.ACT), ("local", messages.SAMPLED)])
def test_a_script_with_no_spaces_takes_the_servers(mode, kind):
    with Server(spaces=Declaration.single(**spaces_of("impala"))) as server:
        server.publish(path_of("impala").read_bytes())
        client, env = (
            PolicyClient(f"http://{server.address}/", inference_mode=mode),
            counter.Counter(),
        )
        for _ in range(8):
            episode_id = client.start_episode(training_enabled=True)
            (observation, _), terminated, truncated = env.reset(), False, False
            while not (terminated or truncated):
                action = client.get_action(episode_id, observation)
                observation, reward, terminated, truncated, _ = env.step(action)
                client.log_returns(episode_id, reward - 1, info={"env": env})
                client.log_returns(episode_id, 1)
            client.end_episode(episode_id, observation, truncated=truncated)
        client.close()
        server.wait_for(lambda: len(server.ended) == 8)
        assert len(counter_episodes(server, [kind])) == 8
        assert not client._episodes


def test_ids_logged_actions_evaluation_and_abandoning(server, client):
    assert client.start_episode("shown") == "shown"
    judged, left = client.start_episode(None, False), client.start_episode()
    client.log_action("shown", ZEROS, 2)
    actions = client.get_action([judged, left], {left: [2] * 4, judged: [1] * 4})
    client.log_returns(judged, 3, {"lap": 1})
    client.end_episode("shown", ZEROS)
    client.end_episode(judged, ZEROS)
    client.abandon_episode(left)
    server.wait_for(lambda: len(server.ended) == 3)
    shown, second, third = server.lanes.values()
    assert [(row.kind, row.action) for row in shown] == [
        (messages.LOGGED, 2),
        (messages.TERMINATED, None),
    ]
    assert actions == {judged: second[0].action, left: third[0].action}
    assert (second[1].reward, second[1].info) == (3, {"lap": 1})
    assert [(e.train, e.whole) for e in server.ended] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_agents_come_and_go_by_their_dicts(server, client):
    episode = client.start_episode()
    assert client.get_action(episode, {"ann": ZEROS, "bob": ZEROS}).keys() == {"ann", "bob"}
    dones = {"ann": True, "bob": False, "__all__": False}
    client.log_returns(episode, {"ann": 1, "bob": 2, 7: 4}, {"bob": {"hit": 1}}, dones)
    assert client.get_action(episode, {"ann": [5] * 4, 7: ZEROS}).keys() == {7}
    client.log_returns(episode, {"bob": 8}, multiagent_done_dict=dones)
    client.log_action(episode, {"ann": ZEROS, "bob": ZEROS}, {"ann": 0, "bob": 1})
    client.log_returns(episode, {7: 16, "late": 32}, multiagent_done_dict={"__all__": True})
    client.end_episode(episode, {7: ZEROS})
    server.wait_for(lambda: server.ended)
    lanes = {lane.agent: [row.reward for row in rows] for lane, rows in server.lanes.items()}
    assert lanes == {"ann": [0, 1], "bob": [0, 10, 0], 7: [4, 16], "late": [32]}
    assert next(iter(server.lanes.values()))[1].observation[0] == 5


def test_an_agent_that_is_done_needs_no_last_observation(server, client):
    episode = client.start_episode()
    client.get_action(episode, {"ann": [1] * 4, "bob": ZEROS})
    with pytest.raises(InvalidData, match="agent 'ann': observation: expected shape"):
        client.get_action(episode, {"ann": [2]})
    client.log_returns(episode, {"ann": 3}, None, {"ann": True})
    client.get_action(episode, {"bob": ZEROS})
    assert rewards_by_agent(server) == [("ann", [0, 3]), ("bob", [0, 0])]


@pytest.mark.parametrize("flag", [True, np.True_, False])
def test_a_time_limit_in_the_info_truncates(server, client, flag):
    episode = client.start_episode()
    client.get_action(episode, ZEROS)
    client.log_returns(episode, 1, {"TimeLimit.truncated": flag})
    client.end_episode(episode, ZEROS)
    server.wait_for(lambda: server.ended)
    assert server.rows[-1].kind == (messages.TRUNCATED if flag else messages.TERMINATED)


def test_a_time_limit_in_an_agents_info_truncates_that_agent(server, client):
    episode, late = client.start_episode(), {"TimeLimit.truncated": True}
    client.get_action(episode, dict.fromkeys(["ann", "bob", "cy"], ZEROS))
    client.log_returns(episode, {}, {"ann": late}, {"ann": True})
    client.get_action(episode, dict.fromkeys(["ann", "bob", "cy"], ZEROS))
    client.log_returns(episode, {}, {"bob": late}, {"bob": True, "cy": True})
    client.end_episode(episode, dict.fromkeys(["bob", "cy"], ZEROS))
    server.wait_for(lambda: server.ended)
    cut = {lane.agent for lane, rows in server.lanes.items() if rows[-1].kind == messages.TRUNCATED}
    assert cut == {"ann", "bob"}


def test_a_reward_before_any_action_is_said_once_to_be_left_out(server, client, caplog):
    for _ in range(3):
        episode = client.start_episode()
        client.log_returns(episode, 5)
        client.get_action(episode, ZEROS)
        client.end_episode(episode, ZEROS)
    assert sum("the reward 5 with the first observation" in line for line in caplog.messages) == 1


def test_agents_are_named_after_the_servers_roles():
    roles = {"scout": Role(VECTOR, CHOICE), "base": Role(CHOICE, VECTOR)}
    with Server(spaces=Declaration(roles, True)) as server:
        with PolicyClient(server.address, "remote") as client:
            episode = client.start_episode()
            with pytest.raises(InvalidData, match="agent 'tank' has none of the roles"):
                client.get_action(episode, {"tank": ZEROS})
            actions = client.get_action(episode, {"scout_1": ZEROS, "base": 1})
        assert (actions["scout_1"] in CHOICE, actions["base"] in VECTOR) == (True, True)


@pytest.mark.parametrize("several", [False, True])
def test_a_dict_observation_is_told_from_a_dict_of_agents(server, several):
    space = spaces.Dict(action_mask=spaces.MultiBinary(3), place=VECTOR)
    seen = {"action_mask": [0, 0, 1], "place": ZEROS}
    with PolicyClient(server.address, "remote", observation_space=space, action_space=CHOICE) as c:
        episode, observation = c.start_episode(), {"ann": seen} if several else seen
        c.get_action(episode, observation)
        c.end_episode(episode, observation, truncated=True)
    server.wait_for(lambda: server.ended)
    assert server.hub.declaration.multi_agent == several
    assert [row.mask for row in server.rows] == [[[False, False, True]]] * 2


def test_update_policy_weights_fetches_the_newest(server):
    server.publish(path_of("impala").read_bytes())
    with PolicyClient(server.address, **spaces_of("impala")) as client:
        episode = client.start_episode()
        client.get_action(episode, [0, 0, 0])
        server.publish(path_of("dqn").read_bytes())
        client.update_policy_weights()
        client.get_action(episode, [0, 0, 0])
    server.wait_for(lambda: server.ended)
    assert [row.draw[2] for row in server.rows] == [1, 2]


def test_wrong_calls_lose_nothing(server, client):
    episode = client.start_episode("one")
    with pytest.raises(InvalidData, match=r"observation\['ann'\]: expected shape \(4,\)"):
        client.get_action(episode, {"ann": [0]})
    client.get_action(episode, ZEROS)
    client.log_returns(episode, 2.0)
    for call, message in [
        (lambda: client.start_episode("one"), "has started already"),
        (lambda: client.get_action("two", ZEROS), "'two' is not an open episode"),
        (lambda: client.get_action([episode], ZEROS), "a mapping that has the id 'one'"),
        (lambda: client.get_action(episode, [0]), r"expected shape \(4,\)"),
        (lambda: client.log_action(episode, ZEROS, 3), "action: expected a value of"),
        (lambda: client.log_returns(episode, float("nan")), "reward: expected a finite number"),
        (lambda: client.log_returns(episode, {"ann": 1}), "with one agent, expected a number"),
        (lambda: client.log_returns(episode, 1, info=[1]), "info: expected a mapping"),
        (lambda: client.end_episode(episode, None), "observation: expected numbers"),
    ]:
        with pytest.raises(InvalidData, match=message):
            call()
    client.end_episode(episode, ZEROS)
    server.wait_for(lambda: server.ended)
    assert rewards_by_agent(server) == [(None, [0, 2])]


def test_where_no_spaces_can_be_had():
    def first_action(address, **options):
        client = PolicyClient(address, "remote", **options)
        return client.get_action(client.start_episode(), ZEROS)

    with Server(token="sesame") as server:
        server.listener.control.status = lambda: {"state": "waiting"}
        with pytest.raises(InvalidData, match=r"knows no spaces\. Give observation_space"):
            first_action(server.address, token="sesame")
        with pytest.raises(BridgeError, match="The token is missing or wrong"):
            first_action(server.address)
    with pytest.raises(ServerUnavailable, match="No server answered"):
        first_action(free_address(), timeout_s=0)


def test_a_script_may_start_before_its_server():
    address = free_address()
    with PolicyClient(address, "remote") as client:
        acting = in_thread(client.get_action, client.start_episode(), ZEROS)
        with Server(address, spaces=Declaration.single(VECTOR, CHOICE)):
            assert acting.result(PATIENCE_S) in CHOICE


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"inference_mode": "cloud"}, InvalidData, "inference_mode: expected"),
        ({"address": "https://127.0.0.1:9900"}, InvalidData, "asks for TLS"),
        ({"address": "http://127.0.0.1"}, InvalidData, "expected HOST:PORT"),
        ({"observation_space": VECTOR}, InvalidData, "observation_space and action_space"),
        ({"timeout": 3}, TypeError, "timeout"),
    ],
)
def test_wrong_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        PolicyClient(**arguments)
