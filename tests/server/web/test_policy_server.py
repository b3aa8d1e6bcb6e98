"""--policy-server, with Ray's own PolicyClient."""

import contextlib
import os
import pickle
import pickletools
import re

import numpy as np
import pytest
import requests
from gymnasium import spaces
from ray.rllib.env.policy_client import PolicyClient

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration, Role
from bridge_server.errors import ConfigError
from bridge_server.web.policy_server import COMMAND_ENUMS, PolicyServer
from tests.server.web import ray_script
from tests.support.processes import Process, read_metrics
from tests.support.wire import CHOICE, PATIENCE_S, VECTOR, ZEROS, Server, in_thread

ONE_AGENT = Declaration.single(VECTOR, CHOICE)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextlib.contextmanager
def serving(declaration=ONE_AGENT, limits=None, **access):
    with (
        Server(spaces=declaration, limits=limits, **access) as server,
        contextlib.closing(PolicyServer("127.0.0.1:0", server.listener)) as port,
    ):
        yield server, port.url


def post(url, body, **options):
    return requests.post(url, body, timeout=PATIENCE_S, **options)


def refusal(call, *arguments):
    with pytest.raises(requests.HTTPError) as raised:
        call(*arguments)
    return raised.value.response.text


def test_interleaved_episodes_arrive_whole():
    def play(url, number):
        client = PolicyClient(url, "remote")
        episode, actions = client.start_episode(f"e{number}", training_enabled=number != 2), []
        for step in range(3):
            actions.append(client.get_action(episode, np.float32([number, step, 0, 0])))
            client.log_returns(episode, np.float32(step))
            client.log_returns(episode, 0.5)
        client.log_action(episode, [number, 3, 0, 0], np.int64(1))
        client.end_episode(episode, [number, 4, 0, 0])
        return actions

    with serving() as (server, url):
        playing = [in_thread(play, url, number) for number in range(3)]
        actions = [each.result(PATIENCE_S) for each in playing]
    assert len(server.lanes) == 3
    for lane, life in server.lanes.items():
        number = int(life[0].observation[0])
        assert [row.observation[:2].tolist() for row in life] == [[number, t] for t in range(5)]
        assert [row.kind for row in life[3:]] == [messages.LOGGED, messages.TERMINATED]
        assert [row.reward for row in life[1:]] == [0.5, 1.5, 2.5, 0]
        assert [row.action for row in life[:3]] == actions[number]
        assert lane.episode.train == (number != 2)


def test_several_agents_get_arrays_that_any_numpy_can_load():
    push = spaces.Box(-1, 1, (2, 2))
    roles = {"arm": Role(VECTOR, push), "eye": Role(CHOICE, CHOICE)}
    with serving(Declaration(roles, multi_agent=True)) as (_, url):
        episode = PolicyClient(url, "remote").start_episode()
        seen = {"arm_0": ZEROS, "eye": 1}
        call = {"command": "GET_ACTION", "episode_id": episode, "observation": seen}
        answer = post(url, pickle.dumps(call)).content
    actions = pickle.loads(answer)["action"]
    assert (actions["arm_0"] in push, actions["eye"] in CHOICE) == (True, True)
    assert not [word for _, word, _ in pickletools.genops(answer) if "core" in str(word)]


@pytest.mark.parametrize("enum", COMMAND_ENUMS)
def test_every_spelling_of_a_command_is_understood(enum):
    name = "c{}\n{}\n".format(*enum.rsplit(".", 1))
    with serving() as (_, url):
        for command in (
            f"{name}(VSTART_EPISODE\ntR",
            f"cbuiltins\ngetattr\n({name}VSTART_EPISODE\ntR",
        ):
            answer = post(url, f"}}Vcommand\n{command}sVepisode_id\nVmine\ns.".encode())
            assert pickle.loads(answer.content) == {"episode_id": "mine"}
            PolicyClient(url, "remote").end_episode("mine", ZEROS)


def test_a_pickle_that_names_another_callable_is_refused_and_nothing_runs(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    start = {"command": "START_EPISODE", "episode_id": "a"}
    making = pickle.dumps(Maker(), 2)
    bodies = [pickle.dumps(start | {"extra": Maker()}, protocol) for protocol in (2, 4, 5)]
    bodies += [
        making,
        making[:-1] + b"0" + pickle.dumps(start, 2)[2:],  # Its result is thrown away.
        pickle.dumps(start | {"extra": np.array([Maker()])}),
    ]
    with serving() as (_, url):
        for body in bodies:
            answer = post(url, body)
            assert answer.status_code == 400
            assert "names posix.mkdir, which is neither plain data" in answer.text
        attribute = "cbuiltins\ngetattr\n(cnumpy\nndarray\nVtofile\ntR."
        assert "names builtins.getattr" in post(url, attribute).text
        assert "not an open episode" in refusal(PolicyClient(url, "remote").get_action, "a", ZEROS)
    assert not list(tmp_path.iterdir())
    pickle.loads(bodies[0])
    assert (tmp_path / "made").is_dir()  # Python's own unpickler does run it.


def test_wrong_calls_are_named_and_the_episode_lives():
    with serving(limits={"message_bytes": 4096}) as (server, url):
        assert 'inference_mode="remote" only' in refusal(PolicyClient, url)
        client = PolicyClient(url, "remote")
        episode = client.start_episode()
        act = client.get_action
        act(episode, ZEROS)
        assert "expected shape (4,), got (5,)" in refusal(act, episode, np.zeros(5))
        assert "limit is 4,096" in refusal(act, episode, np.zeros(2**18))
        assert "limit is 4,096" in refusal(act, episode, [[0] * 40] * 40)
        assert "started already" in refusal(client.start_episode, episode)
        assert "episode_id: expected" in refusal(act, np.zeros(2), ZEROS)
        odd = [None, "a", [1, 2], {"a": 1}, np.zeros(2), 10**5000, np.dtype("f4"), b"a", {1}]
        for value in odd:
            for key in ("command", "observation", "action", "reward", "info", "done"):
                for command in ("LOG_ACTION", "LOG_RETURNS"):
                    call = {"command": command, "episode_id": episode, "reward": np.nan, key: value}
                    assert post(url, pickle.dumps(call)).status_code == 400, call.keys()
        for body in (b"", b"{}", pickle.dumps(7)):
            assert post(url, body).status_code == 400
        assert act(episode, ZEROS) in CHOICE
        assert [row.reward for row in server.rows] == [0, 0]


def test_the_episodes_of_dead_scripts_make_room():
    with serving(limits={"open_episodes": 2}) as (server, url):
        client = PolicyClient(url, "remote")
        client.get_action(client.start_episode("alive"), ZEROS)
        for _ in range(4):
            client.get_action(client.start_episode(), ZEROS)
            client.get_action("alive", ZEROS)
        assert [episode.whole for episode in server.ended] == [False] * 3


def test_the_token_and_tls_hold_here_too(pem, monkeypatch):
    ca = str(pem("ca")["tls_cert"])
    for name in ("BRIDGE_TLS_CA", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, ca)
    with serving(token="s3cret", **pem("server")) as (_, url):
        assert "token is missing or wrong" in refusal(PolicyClient(url, "remote").start_episode)
        client = PolicyClient(url.replace("https://", "https://:s3cret@"), "remote")
        assert client.get_action(client.start_episode(), ZEROS) in CHOICE


def test_it_refuses_web_pages_and_stays_on_loopback_even_with_a_token():
    with serving() as (_, url):
        start = pickle.dumps({"command": "START_EPISODE"})
        assert post(url, start, headers={"Origin": "http://page.test"}).status_code == 403
    with (
        Server(token="s3cret") as server,
        pytest.raises(ConfigError, match="stays on loopback unless you add --insecure"),
    ):
        PolicyServer("0.0.0.0:0", server.listener)


def test_the_command_trains_on_it_with_the_spaces_of_its_config(tmp_path):
    config = "".join(f"{key}: {space}\n" for key, space in ray_script.SPACES.items())
    (tmp_path / "c.yaml").write_text(f"{config}policy_server: 127.0.0.1:0\nlisten: 127.0.0.1:0")
    command = ["bridge-server", "--algo", "PPO", "--config", "c.yaml", "--run-dir", "run"]
    command += ["--stop-steps", 128, "--set", "train_batch_size=64", "minibatch_size=64"]
    with Process(*command, cwd=tmp_path) as server:
        server.wait_for_output("Loading RLlib")
        url = re.search(r"PolicyClient: (\S+)", server.output)[1]
        with pytest.raises(requests.RequestException):
            ray_script.play(PolicyClient(url, "remote"), range(100))
        assert server.wait() == 0, server.output
    assert "Traceback" not in server.output
    assert read_metrics(tmp_path / "run")[-1]["episode_return_mean"] > 8
