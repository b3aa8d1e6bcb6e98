"""The C++ client: its own cases beside a real hub, the conformance suite, and its CartPole."""

import contextlib
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import gymnasium
import numpy as np
import pytest

from bridge_client import Policy
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.messages import ACT, FALLBACK, LOGGED, SAMPLED, TERMINATED, TRUNCATED
from bridge_server import BridgeEnv
from bridge_server.conformance.harness import run_scenario
from bridge_server.conformance.scenarios import SCENARIOS
from tests.client.cpp.programs import has_local_inference, program
from tests.support.policies import assert_close, path_of
from tests.support.processes import PATIENCE_S, ROOT, free_address, run
from tests.support.wire import Relay, Server

ALONE = re.findall(
    r"^CASE\((\w+)\)", (ROOT / "bridge_client/cpp/tests/alone.cpp").read_text(), re.M
)


def run_case(name, address, status=0, **settings):
    environment = {"BRIDGE_ADDRESS": address} | {key: str(v) for key, v in settings.items()}
    return run(program("client-tests"), name, env=environment, status=status)


@contextlib.contextmanager
def running_case(name, address, monkeypatch):
    """Gives `at(message)`: a block that runs while the case waits in its `hand_over(message)`."""
    monkeypatch.setenv("BRIDGE_ADDRESS", address)
    pipe = subprocess.PIPE
    with subprocess.Popen([program("client-tests"), name], stdin=pipe, stdout=pipe) as case:

        @contextlib.contextmanager
        def at(message):
            assert case.stdout.readline().decode().strip() == message
            yield
            case.stdin.write(b"\n")
            case.stdin.flush()

        try:
            yield at
            assert case.wait(PATIENCE_S) == 0
        finally:
            case.kill()


def cartpole(server, *flags):
    output = run(program("cartpole"), "--address", server.address, *flags)
    return json.loads(output.splitlines()[-1])


def test_it_refuses_a_server_of_protocol_1_0(monkeypatch):
    monkeypatch.setattr(
        "bridge_server.conformance.base_scenario.VERSION", messages.Version(major=1)
    )
    verdict = run_scenario(SCENARIOS["episodes"](), [program("conformance-player")], PATIENCE_S)
    assert "speaks protocol 1.0, and this client 1.2" in verdict.output


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_conforms(name):
    verdict = run_scenario(SCENARIOS[name](), [program("conformance-player")], PATIENCE_S)
    absent = name == "local" and not has_local_inference()
    assert verdict.outcome == ("skipped" if absent else "passed"), verdict


@pytest.mark.parametrize("name", ALONE)
def test_with_no_server(name):
    assert run_case(name, free_address()) == ""


def test_wrong_values_leave_the_episode_usable():
    with Server() as server:
        run_case("wrong_values_leave_the_episode_usable", server.address)
        first, last = server.rows
        assert first.observation["camera"].ravel().tolist() == [*range(11), 255]
        assert first.observation["speed"].tolist() == [0.5, 2]
        assert (first.mask, first.info) == ([None, [1, 0, 0, 1, 1]], {"driver": "Zoë"})
        assert (last.kind, last.reward, server.ended[0].stats) == (TRUNCATED, 1.5, {"lap": 3})


def test_infinity_is_taken_where_it_is_a_bound():
    with Server() as server:
        run_case("infinity_is_taken_where_it_is_a_bound", server.address)
        assert [row.observation.tolist() for row in server.rows] == [[1, np.inf], [np.inf, 2]]


def test_the_observations_mask_applies():
    with Server() as server:
        run_case("the_observations_mask_applies", server.address)
        masks = [row.mask for row in server.rows]
        assert masks[:2] == [[None, [0, 1, 1, 0, 1]], [None, [1, 0, 0, 1, 0]]]
        assert masks[2:] == [[None, None]] * 2


def test_agents_come_and_go():
    with Server() as server:
        run_case("agents_come_and_go", server.address)
        lanes = [
            (lane.agent, lane.role, [(row.kind, row.observation, row.reward) for row in rows])
            for lane, rows in server.lanes.items()
        ]
        assert lanes == [
            (7, "judge", [(ACT, 1, 0), (TERMINATED, 1, 1.5)]),
            ("ann", "runner", [(ACT, 1, 0), (ACT, 2, 1), (TRUNCATED, 3, 2)]),
            ("ann", "runner", [(LOGGED, 4, 0), (ACT, 5, 3), (TERMINATED, 6, 0)]),
        ]
        assert server.states == [[5], [6], [7]]


def test_one_agent_sends_its_state():
    with Server() as server:
        run_case("one_agent_sends_its_state", server.address)
        assert server.states == [[5], [6], [7]]


def test_limits_are_kept():
    with Server(limits={"message_bytes": 2000, "open_episodes": 40}) as server:
        run_case("limits_are_kept", server.address)
        assert [episode.whole for episode in server.ended] == [True] * 40


def test_an_end_goes_alone_and_a_dropped_episode_is_abandoned(monkeypatch):
    name = "an_end_goes_alone_and_a_dropped_episode_is_abandoned"
    with Server() as server, running_case(name, server.address, monkeypatch) as at, at("ended"):
        server.wait_for(lambda: len(server.ended) == 2)
        assert [episode.whole for episode in server.ended] == [False, True]


def test_an_episode_may_outlive_its_client():
    with Server() as server:
        run_case("an_episode_may_outlive_its_client", server.address)
        assert not server.hub.clients


def test_close_ends_a_wait_on_another_thread(monkeypatch):
    with Server() as server:
        server.pause()
        name = "close_ends_a_wait_on_another_thread"
        with running_case(name, server.address, monkeypatch) as at, at("waiting"):
            server.wait_for_messages(1)
        assert not server.rows


def test_threads_share_a_client():
    with Server() as server:
        run_case("threads_share_a_client", server.address)
        assert len(server.lanes) == 4
        for rows in server.lanes.values():
            thread, applied = rows[0].observation[0], [0, *(row.action for row in rows[:-1])]
            expected = [[thread, t, applied[t], 0] for t in range(11)]
            assert [row.observation.tolist() for row in rows] == expected


def test_a_call_may_be_repeated_when_the_server_is_back(monkeypatch):
    name = "a_call_may_be_repeated_when_the_server_is_back"
    with Server() as server, Relay(server.address) as relay:
        with running_case(name, relay.address, monkeypatch) as at:
            with at("acted"):
                relay.open = False
                relay.cut()
            with at("gave up"):
                relay.open = True
        assert [row.observation[0] for row in server.rows] == [0, 1, 2]
        assert [episode.whole for episode in server.ended] == [False]


def test_a_fallback_is_the_last_action_or_a_legal_one(monkeypatch):
    name = "a_fallback_is_the_last_action_or_a_legal_one"
    with Server() as server, running_case(name, server.address, monkeypatch) as at:
        with at("connected"):
            server.pause()
        with at("ended"):
            server.resume()
            server.wait_for(lambda: server.ended)
        expected = [(ACT, 0), (FALLBACK, 2), (FALLBACK, 2), (TERMINATED, None)]
        assert [(row.kind, row.action) for row in server.rows] == expected
        assert server.misses == 3


def test_the_last_action_is_repeated_for_a_second_at_most(monkeypatch):
    name = "the_last_action_is_repeated_for_a_second_at_most"
    with Server() as server:
        with running_case(name, server.address, monkeypatch) as at:
            with at("connected"):
                server.pause()
            with at("gave up"):
                server.resume()
        # No step leads across the gap, in which the simulator did what it liked.
        (ended,) = [rows for rows in server.lanes.values() if rows[-1].kind == TERMINATED]
        assert [row.observation[0] for row in ended] == [8, 9]
        assert not any(episode.whole for episode in server.ended)


def test_a_backlog_that_grows_too_large_is_dropped(monkeypatch):
    name = "a_backlog_that_grows_too_large_is_dropped"
    with Server() as server:
        with running_case(name, server.address, monkeypatch) as at:
            with at("connected"):
                server.pause()
            with at("dropped"):
                server.resume()
        for rows in server.lanes.values():
            steps = [int(row.observation[0]) for row in rows]
            assert steps == list(range(steps[0], steps[0] + len(steps)))


def test_the_token_and_both_certificates_are_checked(pem):
    ca, own = pem("ca")["tls_cert"], pem("client")
    good = {"BRIDGE_TOKEN": "s3cret", "BRIDGE_TLS_CA": ca}
    good |= {"TLS_CERT": own["tls_cert"], "TLS_KEY": own["tls_key"]}
    with Server(token="s3cret", tls_ca=ca, **pem("server")) as server:
        for change, said in [
            ({"BRIDGE_TOKEN": "other"}, "token is missing or wrong"),
            ({"BRIDGE_TLS_CA": pem("stranger")["tls_cert"]}, "tls_ca (must|may not) vouch"),
            ({"TLS_CERT": "", "TLS_KEY": ""}, "No server answered"),
        ]:
            patience = {} if "BRIDGE_TOKEN" in change else {"IMPATIENT": 1}
            output = run_case("one_step", server.address, 1, **good | change | patience)
            assert re.search(said, output), output
        assert not server.rows
        run_case("one_step", server.address, **good)
        assert len(server.rows) == 2


def test_the_cartpole_is_gymnasiums():
    reference = gymnasium.make("CartPole-v1").unwrapped
    with Server() as server:
        summary = cartpole(server, "--clients", 3, "--num-envs", 2, "--episodes", 3, "--seed", 0)
        declared = Declaration.single(reference.observation_space, reference.action_space)
        assert not declared.difference(server.hub.declaration)
        assert (summary["episodes"], summary["steps"]) == (9, server.steps)
        assert summary["return_mean"] == pytest.approx(server.steps / 9)
        assert len({rows[0].observation.tobytes() for rows in server.lanes.values()}) == 9
        for rows in server.lanes.values():
            reference.reset()
            for row, following in zip(rows, rows[1:], strict=False):  # noqa: RUF007
                reference.state = row.observation.astype(float)
                observation, reward, fell, _, _ = reference.step(row.action)
                np.testing.assert_allclose(following.observation, observation, atol=1e-5)
                assert (following.reward, following.kind == TERMINATED) == (reward, fell)


def test_an_env_adapter_drives_the_cartpole():
    config = {"listen": "127.0.0.1:0", "sim": str(program("cartpole"))}
    with contextlib.closing(BridgeEnv(config)) as env:
        first, other, again = (env.reset(seed=seed)[0].tolist() for seed in (1, 2, 1))
        assert first == again != other
        assert env.step(1)[0][1] > first[1]


def test_local_inference_gives_the_actions_of_the_python_client():
    flags = "--inference-mode", "local", "--num-envs", 2, "--episodes", 2, "--seed", 0, "--no-train"
    if not has_local_inference():
        assert "-DBRIDGE_CLIENT_ONNX=ON" in run(program("cartpole"), *flags, status=1)
        return
    with Server() as server:
        server.publish(path_of("cartpole").read_bytes())
        summary = cartpole(server, *flags)
        policy = Policy.load(path_of("cartpole"))
        rows = [row for row in server.rows if row.kind == SAMPLED]
        assert len(rows) == summary["steps"] > 400
        assert [row.action for row in rows] == [policy.act(row.observation) for row in rows]
        server.publish(b"no graph")
        refused = run(program("cartpole"), "--address", server.address, *flags, status=1)
        assert "not an ONNX file" in refused


@pytest.fixture
def policy_server():
    if not has_local_inference():
        pytest.skip("This build has no local inference. Run `make cpp CPP_ONNX=ON`.")
    with Server() as server:
        yield server


@pytest.mark.parametrize(("kind", "rows"), [("image_dict", 24), ("lstm", 14), ("multi_agent", 24)])
def test_each_kind_of_policy_acts_as_in_python(policy_server, kind, rows):
    policy_server.publish(path_of(kind).read_bytes())
    run_case(f"play_{kind}", policy_server.address)
    policy_server.wait_for(lambda: len(policy_server.rows) == rows)
    for lane, rows in policy_server.lanes.items():
        policy = Policy.load(path_of(kind))
        for row in rows:
            mask = next(({"gear": flags} for flags in row.mask or () if flags), None)
            if lane.agent is None:
                greedy = policy.act(row.observation, mask)
            else:
                greedy = policy.act({lane.agent: row.observation})[lane.agent]
            if lane.episode.train:
                assert mask["gear"][row.action["gear"] - 1]
                assert row.action["push"].tolist() != greedy["push"].tolist()
            elif row.kind != LOGGED:
                assert row.kind == SAMPLED
                assert_close(row.action, greedy)


def test_a_pause_is_followed_by_the_newest_policy(policy_server, monkeypatch):
    policy_server.publish(path_of("impala").read_bytes())
    name = "a_pause_is_followed_by_the_newest_policy"
    with running_case(name, policy_server.address, monkeypatch) as at, at("connected"):
        policy_server.publish(path_of("dqn").read_bytes())
    policy_server.wait_for(lambda: policy_server.rows)
    assert [row.draw[2] for row in policy_server.rows] == [2]


def test_the_echo_load_counts_its_round_trips():
    sizes = []

    def echo(requests, context):
        for request in requests:
            sizes.append(len(request))
            yield request

    methods = {"Say": grpc.stream_stream_rpc_method_handler(echo)}
    server = grpc.server(
        ThreadPoolExecutor(3), [grpc.method_handlers_generic_handler("E", methods)]
    )
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        flags = "--method", "/E/Say", "--streams", 3, "--bytes", 5, "--seconds", 0.05
        output = run(program("echo-load"), "--address", address, *flags)
    finally:
        server.stop(0).wait()
    # Each stream's first message only connects it.
    assert sizes == [5] * (json.loads(output.splitlines()[-1])["messages"] + 3)
