import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import bridge_client
from bridge_client import InvalidData
from bridge_server import BridgeEnv, BridgeVectorEnv, ConfigError
from tests.server.envs.simulators import (
    ANY_PORT,
    COUNTER,
    ECHO,
    batching_client,
    command,
    on_thread,
    playing,
)
from tests.support.processes import PATIENCE_S, wait_until

NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


def vector(count, mode=NEXT_STEP):
    return BridgeVectorEnv(ANY_PORT, num_envs=count, autoreset_mode=mode)


def separate(count, mode=NEXT_STEP):
    env = SyncVectorEnv([lambda: BridgeEnv(ANY_PORT)] * count, autoreset_mode=mode)
    env.address = env.envs[0].address
    return env


@pytest.fixture
def port():
    """Holds the shared port open, because SyncVectorEnv reads the spaces as it is built."""
    with BridgeEnv(ANY_PORT) as env:
        yield env


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
@pytest.mark.parametrize("clients", [1, 3])
@pytest.mark.parametrize("make", [vector, separate])
def test_it_equals_gymnasiums_own_vector_env(port, make, clients, mode):
    direct = gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode})
    direct.action_space.seed(0)
    with playing(port, "gym", "CartPole-v1", "--num-envs", 3 // clients, copies=clients):
        env = make(3, mode)
        assert env.observation_space == direct.observation_space
        assert env.action_space == direct.action_space
        assert env.metadata["autoreset_mode"] is mode
        ends = 0
        for seed, mask in [(1, None), ([7, None, 9], None), (None, [False, True, False])]:
            results = [
                each.reset(seed=seed, options=mask and {"reset_mask": np.array(mask)})
                for each in (env, direct)
            ]
            assert data_equivalence(*results, exact=True)
            for _ in range(30):
                actions = direct.action_space.sample()
                expected = direct.step(actions)
                assert data_equivalence(env.step(actions), expected, exact=True)
                ends += expected[2].sum()
        assert ends > 3
        env.close()


def test_nested_spaces_are_batched_and_a_bad_action_names_its_environment():
    with playing(vector(2), "gym", ECHO, "--num-envs", 2) as env:
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(env.action_space.sample())
        observations, infos = env.reset(seed=5, options={"level": 2})
        assert observations in env.observation_space
        assert observations["image"].flags.writeable
        assert infos["seed"].tolist() == [5, 6]
        assert infos["options"]["level"].tolist() == [2, 2]
        assert infos["action_mask"]["gear"].tolist() == [[0, 1, 1]] * 2
        actions = env.action_space.sample()
        with pytest.raises(InvalidData, match=r'environment 1: action\["gear"\]: .* got 9'):
            env.step({**actions, "gear": [1, 9]})
        with pytest.raises(InvalidData, match=r'action\["gear"\]: expected a batch of 2'):
            env.step({**actions, "gear": 1})
        with pytest.raises(InvalidData, match="seed: expected a whole number or a list of 2"):
            env.reset(seed=[1])
        with pytest.raises(InvalidData, match="expected 2 booleans"):
            env.reset(options={"reset_mask": [0, 1]})
        observations, *_, infos = env.step({**actions, "force": [[0, 310], [490, 900]]})
        assert observations["parts"][0].tolist() == [2, 2]
        assert infos["action"]["force"].tolist() == [[300, 310], [490, 500]]


def test_an_info_that_is_whole_in_one_environment_keeps_its_fraction_in_another():
    def simulate(address):
        with bridge_client.connect(address, **COUNTER) as client:
            episode = client.start_episode()
            episode.act([0, 0], info={"speed": [0, 0.5][episode.seed]})

    with contextlib.closing(vector(2)) as env:
        on_thread(simulate, env.address), on_thread(simulate, env.address)
        assert env.reset(seed=0)[1]["speed"].tolist() == [0, 0.5]


def test_same_step_serves_a_client_that_batches():
    lengths = [2, 3, 6]
    with contextlib.closing(vector(3, "same_step")) as env:
        client = on_thread(batching_client, env.address, lengths)
        env.reset()
        for step in range(1, 13):
            observations, rewards, terminations, _, infos = env.step([step, 20, 30])
            assert observations.tolist() == [[length, step % length] for length in lengths]
            assert rewards.tolist() == [step, 20, 30]
            assert terminations.tolist() == [step % length == 0 for length in lengths]
            for index in np.flatnonzero(terminations):
                assert infos["final_obs"][index].tolist() == [lengths[index]] * 2
    client.result(PATIENCE_S)


def test_next_step_with_a_client_that_batches_gives_the_cure():
    with contextlib.closing(vector(2)) as env:
        on_thread(batching_client, env.address, [2, 3])
        env.reset()
        env.step([0, 0])
        with pytest.raises(ConfigError, match=r'Deadlock.*"autoreset_mode": "SameStep"'):
            env.step([0, 0])


def test_separate_environments_with_a_client_that_batches_give_the_cure(port):
    on_thread(batching_client, port.address, [2, 3])
    with contextlib.closing(separate(2)) as env, pytest.raises(ConfigError, match="SameStep"):
        env.reset()


def test_a_client_that_batches_more_than_num_envs_gets_the_cure():
    with contextlib.closing(vector(2, SAME_STEP)) as env:
        on_thread(batching_client, env.address, [2, 3, 4])
        with pytest.raises(ConfigError, match=r"one more episode.*num_envs"):
            env.reset()


def test_environments_on_threads_of_their_own_may_share_a_client_that_batches():
    def play(env):
        env.reset()
        return [env.step(action)[1] for action in (4, 5)]

    with BridgeEnv(ANY_PORT) as one, BridgeEnv(ANY_PORT) as other:
        on_thread(batching_client, one.address, [9, 9])
        elsewhere = on_thread(play, other)
        wait_until(lambda: other._lease.slots[0].reset, "the other thread's reset")
        assert play(one) == elsewhere.result(PATIENCE_S) == [4, 5]


def test_too_few_simulators_are_counted():
    with playing(vector(2), "gym", "CartPole-v1", "--num-envs", 2) as env:
        env.reset()
        expected = pytest.raises(TimeoutError, match=r"3 environments share 2\. .*--num-envs")
        with BridgeEnv(ANY_PORT, timeout_s=0.1) as third, expected:
            third.reset()
        assert env.step([0, 1])[1].tolist() == [1, 1]


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_a_lost_simulator_is_replaced_and_the_others_go_on(mode):
    def simulate(address):
        for life in range(2):
            with bridge_client.connect(address, **COUNTER) as client:
                client.start_episode().act([life, 0])

    with contextlib.closing(vector(2, mode)) as env:
        on_thread(batching_client, env.address, [50])
        on_thread(simulate, env.address)
        lost = env.reset()[0][:, 0].argmin()
        observations, _, terminations, truncations, infos = env.step([0, 0])
        assert not terminations.any()
        assert np.flatnonzero(truncations).tolist() == [lost]
        assert infos.get("final_info", infos)["episode_lost"].tolist() == truncations.tolist()
        if mode is NEXT_STEP:
            observations = env.step([0, 0])[0]
        assert observations[lost].tolist() == [1, 0]
        assert observations[1 - lost].tolist() == [50, 2 if mode is NEXT_STEP else 1]


def test_a_copy_that_is_given_up_is_exchanged_for_another(port):
    with BridgeEnv(ANY_PORT) as other:
        command(port, "gym", "CartPole-v1", "--num-envs", 2, "--episodes", 2)
        port.reset(), other.reset()
        while not port.step(0)[2]:
            pass
        command(port, "gym", "CartPole-v1")
        assert port.reset()[0] in port.observation_space
        assert other.step(0)[1:] == (1.0, False, False, {})
