import contextlib
import logging
import threading

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.utils.env_match import check_environments_match

import bridge_client
from bridge_client import BridgeError, InvalidData
from bridge_server import BridgeEnv, SimulatorFailed
from bridge_server.envs import router
from tests.server.envs.simulators import (
    ANY_PORT,
    COUNTER,
    ECHO,
    GOOD_ACTION,
    command,
    on_thread,
    playing,
)
from tests.support.processes import PATIENCE_S, alive, wait_until


@pytest.fixture
def env():
    with BridgeEnv(ANY_PORT) as env:
        yield env


def test_an_environments_state_comes_with_each_observation(env):
    with playing(env, "gym", "tests.client.adapters.environments.forms:Knowing"):
        for _ in range(4):
            observation, info = env.reset()
            seen, ending = [(observation, info["state"])], ()
            while not any(ending):
                observation, _, *ending, info = env.step(0)
                seen.append((observation, info["state"]))
            observations, states = np.swapaxes(seen, 0, 1)
            np.testing.assert_array_equal(states, -observations)


@pytest.fixture
def echo(env):
    with playing(env, "gym", ECHO):
        yield env


@pytest.mark.filterwarnings("ignore:.*A Box observation space m")
def test_gymnasium_checker_passes_with_its_determinism_checks():
    config = {**ANY_PORT, "sim": "bridge-client gym CartPole-v1"}
    spec = EnvSpec("Bridge-v0", BridgeEnv, nondeterministic=False, kwargs={"config": config})
    with spec.make().unwrapped as env:
        assert env.spec.nondeterministic is False
        check_env(env)


def test_cartpole_matches_the_same_environment_run_directly(env):
    with playing(env, "gym", "CartPole-v1"):
        direct = gymnasium.make("CartPole-v1")
        check_environments_match(direct, env, num_steps=1000, seed=3, skip_render=True)


@pytest.mark.parametrize("name", ["Pendulum-v1", "Taxi-v3"])
def test_values_and_infos_are_equal_over_unseeded_resets(env, name):
    direct = gymnasium.make(name)
    direct.action_space.seed(0)
    with playing(env, "gym", name, "--num-envs", 2):
        assert env.observation_space == direct.observation_space
        assert env.action_space == direct.action_space
        for seed in (5, None):
            assert data_equivalence(env.reset(seed=seed), direct.reset(seed=seed), exact=True)
            over = False
            while not over:
                action = direct.action_space.sample()
                observation, reward, terminated, truncated, info = direct.step(action)
                expected = (observation, float(reward), terminated, truncated, info)
                assert data_equivalence(env.step(action), expected, exact=True)
                over = terminated or truncated


def test_seed_and_options_reach_the_simulator_mid_episode_too(echo):
    echo.reset()
    echo.step(GOOD_ACTION)
    observation, info = echo.reset(seed=2**63 + 1, options={"goal": np.array([1, 2])})
    assert (info["seed"], info["options"]) == (2**63 + 1, {"goal": [1, 2]})
    assert observation["parts"][0] == 1
    info = echo.reset()[1]
    assert (info["seed"], info["options"]) == (None, None)


def test_masks_have_the_form_that_sample_takes(echo):
    mask = echo.reset()[1]["action_mask"]
    for _ in range(20):
        action = echo.action_space.sample(mask=mask)
        assert action["gear"] in (2, 3)
        assert action["keys"].tolist() == [0, 2]
    assert "action_mask" not in echo.step(action)[4]


def test_box_actions_are_clipped(echo):
    echo.reset()
    info = echo.step({**GOOD_ACTION, "force": [-1e30, 501], "lamp": 300})[4]
    assert info == {"action": {**GOOD_ACTION, "force": [300, 500], "lamp": 255}}


def test_bad_calls_name_the_field_and_lose_nothing(echo):
    with pytest.raises(gymnasium.error.ResetNeeded):
        echo.step(GOOD_ACTION)
    echo.reset()
    for change, message in [
        ({"force": [400]}, r'action\["force"\]: expected shape \(2,\), got \(1,\)'),
        ({"force": [400, np.nan]}, r'action\["force"\]\[1\]: expected a finite'),
        ({"gear": 0}, r'action\["gear"\]: expected a value of Discrete\(3, start=1\), got 0'),
        ({"lamp": 0.5}, r'action\["lamp"\]: expected a whole number'),
        ({"gears": 1}, 'the key "gears" is not among'),
    ]:
        with pytest.raises(InvalidData, match=message):
            echo.step({**GOOD_ACTION, **change})
    with pytest.raises(InvalidData, match="seed: expected a whole number"):
        echo.reset(seed=-1)
    with pytest.raises(InvalidData, match="options: expected JSON"):
        echo.reset(options={"file": object()})
    assert [echo.step(GOOD_ACTION)[3] for _ in range(3)] == [False, False, True]
    with pytest.raises(gymnasium.error.ResetNeeded):
        echo.step(GOOD_ACTION)


def test_observations_are_fresh_and_writable(echo):
    first = echo.reset()[0]
    first["image"] += 9
    second = echo.step(GOOD_ACTION)[0]
    assert second in echo.observation_space
    assert (first["image"] == 9).all()
    assert (second["image"] == 1).all()


def test_a_hand_written_loop_survives_resets_and_reports_its_stats(env):
    seeds = []

    def simulate():
        with bridge_client.connect(env.address, **COUNTER) as client:
            while True:
                with client.start_episode() as episode:
                    seeds.append(episode.seed)
                    action = episode.act([0, 0], 99.0)
                    episode.end([action, 1], 2.5, terminated=True, stats={"laps": 3})

    simulator = on_thread(simulate)
    env.reset(seed=1)
    env.reset(seed=2)
    observation, *rest = env.step(7)
    assert observation.tolist() == [7, 1]
    assert rest == [2.5, True, False, {"stats": {"laps": 3.0}}]
    env.close()
    simulator.result(PATIENCE_S)
    assert seeds == [1, 2]


def test_episodes_that_break_off_are_skipped_or_truncated(env):
    def simulate():
        with bridge_client.connect(env.address, **COUNTER) as client:
            client.start_episode().end([0, 0], 0.0, terminated=True)
            with client.start_episode():
                pass
            with client.start_episode() as episode:
                episode.act([3, 0])
            client.start_episode().act([4, 0])

    simulator = on_thread(simulate)
    first = env.reset()[0]
    assert first.tolist() == [3, 0]
    first[:] = 8
    observation, *rest = env.step(0)
    assert observation.tolist() == [3, 0]
    assert rest == [0.0, False, True, {"episode_lost": True}]
    assert env.reset()[0].tolist() == [4, 0]
    env.close()
    simulator.result(PATIENCE_S)


def test_a_reset_passes_to_another_simulator_if_the_first_leaves(env):
    def leave():
        with bridge_client.connect(env.address, **COUNTER) as client:
            client.start_episode()

    def replace():
        leave()
        with bridge_client.connect(env.address, **COUNTER) as client:
            episode = client.start_episode()
            episode.act([episode.seed, 0])

    on_thread(replace)
    assert env.reset(seed=11)[0].tolist() == [11, 0]


def test_a_cut_link_truncates_and_the_client_carries_on(env):
    def simulate():
        with bridge_client.connect(env.address, **COUNTER) as client:
            for number in range(2):
                with client.start_episode() as episode:
                    episode.act([number, 0])
                    client._session._connection._hang_up()
                    wait_until(lambda: env._latest and env._latest.over, "the truncation")
                    episode.act([number, 1])

    on_thread(simulate)
    env.reset()
    assert env.step(0)[1:] == (0.0, False, True, {"episode_lost": True})
    wait_until(lambda: env._lease._router.hub.clients, "the client's return")
    assert env.reset()[0].tolist() == [1, 0]


@pytest.mark.own_process
def test_a_killed_simulator_truncates_and_close_leaves_nothing():
    me = psutil.Process()
    children, threads = set(me.children(recursive=True)), set(threading.enumerate())
    with BridgeEnv(ANY_PORT, sim="bridge-client gym CartPole-v1") as env:
        first = env.reset(seed=0)[0]
        (simulator,) = [c for c in set(me.children(recursive=True)) - children if not c.children()]
        simulator.kill()
        wait_until(lambda: not alive([simulator]), "the simulator's end")
        observation, *rest = env.step(0)
        assert (observation == first).all()
        assert rest == [0.0, False, True, {"episode_lost": True}]
        assert (env.reset(seed=0)[0] == first).all()
        assert env.step(0)[1:] == (1.0, False, False, {})
        started = set(me.children(recursive=True)) - children
    assert started
    assert not alive(started)
    wait_until(lambda: set(threading.enumerate()) <= threads, "the threads' end")
    with pytest.raises(BridgeError, match="closed"):
        env.reset()


def test_a_simulator_that_cannot_start_shows_its_own_error():
    sim = "echo no licence found; exit 127"
    with BridgeEnv(ANY_PORT, sim=sim) as env, pytest.raises(SimulatorFailed, match="no licence"):
        env.reset()


def test_a_wait_says_what_it_is_for_and_has_a_deadline(monkeypatch, caplog):
    monkeypatch.setattr(router, "_QUIET_WAIT_S", 0.0)
    with BridgeEnv(ANY_PORT, timeout_s=0.3) as env, caplog.at_level(logging.WARNING):
        with pytest.raises(TimeoutError, match=f"0.3 s .* a simulator at {env.address}"):
            env.observation_space  # noqa: B018
        assert caplog.text.count(f"Waiting for a simulator at {env.address}") == 1


def test_a_simulator_that_stalls_is_named_and_serves_again_later(env):
    stalling = threading.Event()

    def simulate():
        with bridge_client.connect(env.address, name="sloth", **COUNTER) as client:
            for number in range(2):
                with client.start_episode() as episode:
                    episode.act([number, 0])
                    stalling.wait(PATIENCE_S)
                    episode.act([number, 1])

    on_thread(simulate)
    env.reset()
    env._lease.timeout_s = 0.1
    with pytest.raises(TimeoutError, match='the simulator "sloth" to step'):
        env.step(0)
    env._lease.timeout_s = PATIENCE_S
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    stalling.set()
    assert env.reset()[0].tolist() == [1, 0]


def test_evaluation_episodes_are_refused(env, capsys):
    assert command(env, "gym", "CartPole-v1", "--no-train").result(PATIENCE_S) == 1
    assert "this server is an env adapter" in capsys.readouterr().err


def test_the_server_refuses_evaluation_episodes_of_any_other_client(env):
    def simulate():
        with contextlib.closing(bridge_client.connect(env.address, **COUNTER)) as client:
            episode = client.start_episode()
            episode._record.train = False
            with pytest.raises(InvalidData, match="evaluation: a driven server cannot"):
                episode.act([1, 0])
            episode._record.train = True
            episode.act([2, 0])

    on_thread(simulate)
    assert env.reset()[0].tolist() == [2, 0]


def test_a_simulator_with_several_agents_is_told_which_class_it_needs(env, capsys):
    assert command(env, "pettingzoo", "sims.two_step:parallel_env").result(PATIENCE_S) == 1
    assert "needs BridgeParallelEnv" in capsys.readouterr().err
