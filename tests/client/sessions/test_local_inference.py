"""Local inference: the client acts from the server's policy, and uploads its steps."""

import json
import logging
import sys

import gymnasium
import numpy as np
import pytest

from bridge_client import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.cli import main
from bridge_client.wire import messages
from sims import counter
from tests.support.policies import assert_close, connect_local, path_of, recorded, spaces_of
from tests.support.processes import wait_until
from tests.support.wire import (
    PATIENCE_S,
    Relay,
    Server,
    counter_episodes,
    in_thread,
    play_counter,
)

SAMPLED = [messages.SAMPLED]
ORIGIN = [0, 0, 0]
HERE = "tests.client.sessions.test_local_inference"


@pytest.fixture
def full_uploads(monkeypatch):
    """No upload leaves before it is full, however slowly the test runs."""
    monkeypatch.setattr("bridge_client.sessions.uploader._LINGER_S", 3600.0)


def test_every_transition_arrives_in_few_messages(server, full_uploads):
    with connect_local(server, upload_rows=50) as client:
        play_counter(client, 60)
    server.wait_for(lambda: len(server.ended) == 60)
    assert counter_episodes(server, SAMPLED) == [(0, episode) for episode in range(60)]
    assert server.hub.steps_received <= len(server.rows) // 50 + 2
    assert client.summary()["steps"] == server.steps
    assert client.summary()["return_mean"] == np.mean([e.total_reward for e in server.ended])


def test_a_lone_step_is_uploaded_with_no_further_call(server):
    with connect_local(server) as client:
        action = client.start_episode().act(ORIGIN, info={"gear": 2})
        server.wait_for(lambda: server.rows)
    assert (server.rows[0].action, server.rows[0].info) == (action, {"gear": 2})


def test_actions_are_drawn_as_their_log_probabilities_say_and_never_masked(server):
    with connect_local(server, seed=0) as client:
        episodes = [client.start_episode() for _ in range(2000)]
        actions = client.act(episodes, [ORIGIN] * 2000, masks=[[1, 1, 0, 1]] * 2000)
    server.wait_for(lambda: len(server.rows) == 2000)
    assert [row.action for row in server.rows] == actions
    assert [row.draw[0].tolist() for row in server.rows] == [[action - 1] for action in actions]
    chances = {row.action: np.exp(row.draw[1]) for row in server.rows}
    assert (sorted(chances), sum(chances.values())) == ([1, 2, 4], pytest.approx(1))
    for action, chance in chances.items():
        assert actions.count(action) / 2000 == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize("kind", ["mlp", "lstm", "image_dict", "normalizer_frames", "dqn"])
def test_evaluations_among_training_episodes_are_greedy_and_keep_their_own_state(server, kind):
    observations, expected = recorded(kind)
    with connect_local(server, kind) as client:
        exploring = client.start_episode()
        for _ in range(2):  # The second one starts from a clean state.
            greedy = client.start_episode(train=False)
            for observation, other, action in zip(
                observations, reversed(observations), expected, strict=True
            ):
                assert_close(client.act([exploring, greedy], [other, observation])[1], action)
            greedy.end(observations[0], terminated=True)
    server.wait_for(lambda: len(server.ended) == 3)
    assert sorted(episode.train for episode in server.ended) == [False, False, True]


def test_a_recurrent_policy_sees_logged_steps(server):
    observations, expected = recorded("lstm")
    with connect_local(server, "lstm") as client:
        episode = client.start_episode(train=False)
        for observation in observations[:5]:
            episode.log_action(observation, [0.5, 400])
        assert_close(episode.act(observations[5]), expected[5])
    server.wait_for(lambda: server.ended)
    assert [row.kind for row in server.rows] == [messages.LOGGED] * 5 + SAMPLED
    assert server.rows[4].action.tolist() == [0.5, 400]


def test_several_agents_with_turns_states_and_returns(server, full_uploads):
    observations, expected = recorded("multi_agent")
    state_space = gymnasium.spaces.Discrete(9)
    with connect_local(server, "multi_agent", 100, state_space=state_space) as client:
        episode = client.start_episode(train=False)
        episode.join("hunter", "hunter")
        episode.join("prey", "prey")
        assert_close(episode.act(observations[0], state=0), expected[0])
        for turn in (1, 2):
            episode.act({"hunter": ORIGIN}, {"hunter": 1.0, "prey": 10.0 * turn}, state=turn)
        episode.leave("prey", 0, 5.0, terminated=True)
        episode.join("prey", "prey")
        episode.act({"prey": 1}, state=3)
        episode.end({"prey": 2}, {"hunter": 4.0}, terminated=True, state=4)
    server.wait_for(lambda: server.ended)
    lanes = sorted(
        (lane.agent, [row.reward for row in rows]) for lane, rows in server.lanes.items()
    )
    assert lanes == [("hunter", [0, 1, 1, 4]), ("prey", [0, 0]), ("prey", [0, 35])]
    assert [state[0] for state in server.states] == [0, 1, 2, 3, 4]
    assert server.ended[0].total_reward == client.summary()["return_mean"] == 41
    assert server.ended[0].steps == client.summary()["steps"] == 4


def test_a_seed_fixes_the_noise(server):
    def play(seed):
        with connect_local(server, "mlp", seed=seed) as client:
            episode = client.start_episode()
            return [episode.act(ORIGIN).tolist() for _ in range(20)]

    assert play(1) == play(1) != play(2)
    assert play(None) != play(None)
    by_the_run = []
    for _ in range(2):
        server.attach(seed=[7])
        by_the_run.append(play(None))
    assert by_the_run[0] == by_the_run[1]


def test_a_busy_server_holds_the_client_back_and_then_gives_it_new_weights(server, full_uploads):
    def play():
        for step in range(100):
            episode.act([0, 0, step])
            acted.append(step)

    acted = []
    with connect_local(server, upload_rows=10) as client:
        episode = client.start_episode()
        server.pause()
        playing = in_thread(play)
        wait_until(lambda: len(acted) >= 20, "two uploads' worth")
        server.publish(path_of("dqn").read_bytes(), 10)
        server.resume()
        playing.result(PATIENCE_S)
    server.wait_for(lambda: server.ended)
    assert [row.observation[2] for row in server.rows] == list(range(100))
    assert [row.draw[2] for row in server.rows] == [1] * 20 + [2] * 80


def test_after_a_silence_the_newest_policy_acts(server):
    with connect_local(server) as client:
        client.start_episode()
        server.publish(path_of("dqn").read_bytes())
        server.evaluate = True
        server.hub.set_options({"level": 3})
        wait_until(lambda: client._session._uploader._stale, "the silence")
        episode = client.start_episode()
        episode.act(ORIGIN)
    server.wait_for(lambda: server.ended)
    assert (server.rows[0].draw[2], server.ended[0].train) == (2, False)
    assert episode.options == {"level": 3}


def test_closing_waits_for_an_update(server):
    client = connect_local(server, upload_rows=4)
    episode = client.start_episode()
    server.pause()
    for _ in range(5):
        episode.act(ORIGIN)
    episode.end(ORIGIN, terminated=True)
    server.wait_for_messages(2)
    closing = in_thread(client.close)
    wait_until(lambda: client._session._uploader._closing, "the close")
    server.resume()
    closing.result(PATIENCE_S)
    server.wait_for(lambda: server.ended)
    assert (server.ended[0].steps, server.ended[0].whole) == (5, True)
    with pytest.raises(BridgeError, match="The client is closed"):
        client.start_episode()


def test_uploads_are_cut_to_the_message_limit_and_a_step_beyond_it_is_refused():
    with Server(limits={"message_bytes": 1000}) as server:
        with connect_local(server, upload_rows=500) as client:
            play_counter(client, 30)
            with pytest.raises(InvalidData, match="the limit for one message is 1,000"):
                client.start_episode().act(ORIGIN, info={"text": "x" * 1000})
        server.wait_for(lambda: len(server.ended) == 30)
        assert len(counter_episodes(server, SAMPLED)) == 30


@pytest.mark.parametrize("lost", ["up", "down"])
def test_an_upload_counts_once_when_the_link_is_cut(server, lost, full_uploads):
    with Relay(server.address) as relay, connect_local(server, via=relay.address) as client:
        client.start_episode()
        before = relay.bytes_up
        relay.lose(lost)
        playing = in_thread(play_counter, client, 20)
        wait_until(lambda: relay.bytes_up > before + 400, "the upload")
        relay.cut()
        playing.result(PATIENCE_S)
    server.wait_for(lambda: len(server.ended) == 20)
    assert len(counter_episodes(server, SAMPLED)) == 20
    assert all(episode.whole for episode in server.ended)


def test_an_episode_goes_on_under_a_new_server_with_its_policy(server):
    server.publish(b"")  # The next server's numbers are lower.
    with connect_local(server, upload_rows=4) as client:
        episode = client.start_episode()
        episode.act(ORIGIN)
        server.listener.close(finished=False)
        with Server(server.address, attach=False) as new:
            new.publish(path_of("dqn").read_bytes(), 4)
            new.attach()
            for step in range(30):
                episode.act([0, 0, step])
            episode.end([0, 0, 30], terminated=True)
            play_counter(client, 1)
            client.close()
            new.wait_for(lambda: len(new.ended) == 2)
    steps = [row.observation[2] for row in next(iter(new.lanes.values()))]
    assert steps == list(range(31 - len(steps), 31))
    assert len(steps) > 20
    assert {row.draw[2] for row in new.rows if row.draw} == {1}
    assert [episode.whole for episode in new.ended] == [False, True]


@pytest.mark.parametrize(("finished", "error"), [(True, ServerStopped), (False, ServerUnavailable)])
def test_the_end_of_the_server_reaches_the_simulator(server, finished, error):
    client = connect_local(server, timeout_s=0)
    playing = in_thread(play_counter, client, 10**9)
    server.wait_for_messages(3)
    server.listener.close(finished=finished)
    assert isinstance(playing.exception(PATIENCE_S), error)
    client.close()


def test_a_wrong_value_is_refused_at_once_and_the_episode_lives(server, caplog):
    with connect_local(server) as client, client.start_episode() as episode:
        with pytest.raises(InvalidData, match=r"observation\[1\]: expected a finite"):
            episode.act([0, np.nan, 0])
        episode.act(ORIGIN)
        episode.end(ORIGIN, terminated=True)
    server.wait_for(lambda: server.ended)
    assert (len(server.rows), server.ended[0].whole) == (2, True)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_refusal_by_the_server_reaches_the_simulator(server, full_uploads, caplog):
    def refuse(arrival):
        if arrival.joined:
            raise InvalidData("No policy plays this agent.")

    server.check_step = refuse
    with connect_local(server) as client, pytest.raises(InvalidData, match="No policy plays"):
        play_counter(client, 10**9)
    with connect_local(server) as client:
        play_counter(client, 1)
    assert "The server refused the last steps: No policy plays" in caplog.text


@pytest.mark.parametrize("feature", [{"inference_mode": "local"}, {"action_deadline_s": 1}])
def test_an_env_adapter_cannot_take_such_a_client(server, feature):
    server.attach(driven=True)
    with pytest.raises(InvalidData, match=r"env adapter.*bridge-server"):
        server.connect(**feature)


def test_a_wrong_mode_and_a_missing_extra_are_named(server, monkeypatch):
    with pytest.raises(InvalidData, match='expected "remote" or "local", got \'Local\''):
        server.connect(inference_mode="Local")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BridgeError, match=r"\[onnx\]"):
        server.connect(inference_mode="local")


class FixtureCounter(counter.Counter):
    def __init__(self):
        super().__init__()
        vars(self).update(spaces_of("impala"))


class Replay(gymnasium.Env):
    """Pays 1 for each action that the server's model took in the recorded episode."""

    def __init__(self):
        vars(self).update(spaces_of("lstm"))
        self._observations, self._actions = recorded("lstm")

    def reset(self, **_):
        self._step = 0
        return self._observations[0], {}

    def step(self, action):
        right = np.allclose(action, self._actions[self._step], 1e-5, 1e-5)
        self._step += 1
        over = self._step == len(self._actions)
        return self._observations[0 if over else self._step], float(right), over, False, {}


def test_the_command_plays_locally(server):
    server.publish(path_of("impala").read_bytes())
    words = ["--address", server.address, "--episodes", "9", "--inference-mode", "local"]
    assert main(["gym", f"{HERE}:FixtureCounter", *words]) == 0
    server.wait_for(lambda: len(server.ended) == 9)
    assert len(counter_episodes(server, SAMPLED)) == 9


def test_the_command_plays_from_a_file_with_no_server(capsys):
    words = ["--num-envs", "2", "--episodes", "5", "--json", "--policy", str(path_of("lstm"))]
    assert main(["gym", f"{HERE}:Replay", *words]) == 0
    summary = json.loads(capsys.readouterr().out)
    length = len(recorded("lstm")[1])
    assert (summary["steps"], summary["return_mean"]) == (5 * length, length)


@pytest.mark.parametrize(
    ("policy", "message"),
    [(path_of("mlp"), "trained on other spaces"), ("absent.onnx", "Cannot read the policy")],
)
def test_a_file_that_cannot_play_is_explained(capsys, policy, message):
    assert main(["gym", "CartPole-v1", "--policy", str(policy)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--policy p.onnx --inference-mode local", "no server, so it takes no --inference-mode"),
        ("--check --action-deadline 1", "no server, so it takes no --action-deadline"),
        ("--check --policy p.onnx", "not allowed with"),
        ("--fallback-action 0", "Add --action-deadline"),
        ("--action-deadline 0", "expected seconds above 0"),
        ("--action-deadline 1 --fallback-action left", "expected JSON"),
    ],
)
def test_flags_that_do_not_go_together(capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        main(["gym", "CartPole-v1", *words.split()])
    assert message in capsys.readouterr().err
