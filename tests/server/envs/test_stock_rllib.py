import pytest
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from bridge_server import BridgeEnv, BridgeVectorEnv, ConfigError
from tests.server.envs.stock_rllib import built, cartpole_ppo, team_ppo, train_until
from tests.support.processes import free_address


def test_ppo_with_a_mean_std_filter_learns_through_bridge_envs():
    # A random policy scores about 22.
    assert train_until(cartpole_ppo(BridgeEnv, 4), bar=80, steps=20_000)[0] >= 80


def test_a_remote_runner_trains_on_the_vector_env_at_its_own_port():
    address = free_address()
    listen = f"127.0.0.1:{int(address.rpartition(':')[2]) - 1}"
    config = cartpole_ppo(BridgeVectorEnv, 8, listen=listen).env_runners(
        num_env_runners=1, gym_env_vectorize_mode="vector_entry_point", sample_timeout_s=240
    )
    with built(config) as algorithm:
        results = algorithm.train()["env_runners"]
        assert results["num_env_steps_sampled_lifetime"] >= 1024
        assert results["episode_return_mean"] == results["episode_len_mean"] > 8
        addresses = algorithm.env_runner_group.foreach_env_runner(
            lambda runner: runner.env.unwrapped.address, local_env_runner=False
        )
        assert addresses == [address]


@pytest.mark.parametrize(
    ("env", "mode", "keys", "message"),
    [
        (BridgeVectorEnv, "sync", {}, "needs .*vector_entry_point"),
        (BridgeEnv, "vector_entry_point", {}, "is for BridgeVectorEnv"),
        (BridgeVectorEnv, "vector_entry_point", {"autoreset_mode": "SameStep"}, "NextStep"),
    ],
)
def test_a_class_that_does_not_suit_the_runner_gets_the_cure(env, mode, keys, message):
    config = cartpole_ppo(env, 2, **keys).env_runners(gym_env_vectorize_mode=mode)
    with pytest.raises(ConfigError, match=message):
        SingleAgentEnvRunner(config=config)


def test_ppo_learns_through_the_parallel_env():
    config = team_ppo("bridge-client pettingzoo sims.two_step:parallel_env").training(
        train_batch_size_per_learner=256, minibatch_size=128
    )
    # A random team scores 4.75.
    assert train_until(config, bar=6.5, steps=5000)[0] >= 6.5
