"""Stock RLlib learns through each of the env adapters."""

import pytest

from bridge_server import BridgeEnv, BridgeVectorEnv
from tests.server.envs.stock_rllib import cartpole_ppo, team_ppo, train_until


@pytest.mark.parametrize(
    ("env", "mode"), [(BridgeEnv, "sync"), (BridgeVectorEnv, "vector_entry_point")]
)
def test_stock_ppo_with_a_mean_std_filter_solves_cartpole(report, env, mode):
    config = (
        cartpole_ppo(env, 16)
        .env_runners(gym_env_vectorize_mode=mode)
        .training(train_batch_size_per_learner=4096, minibatch_size=512)
    )
    mean, steps = train_until(config, bar=450, steps=300_000)
    report(
        f"Stock PPO with MeanStdFilter, CartPole-v1 through {env.__name__}",
        f"{mean:.0f} after {steps:,} steps",
        "450 within 300,000 steps",
    )
    assert mean >= 450
    assert steps <= 300_000


def test_stock_ppo_learns_the_two_step_game(report):
    config = team_ppo("bridge-client pettingzoo sims.two_step:parallel_env")
    mean, steps = train_until(config, bar=6.95, steps=30_000)
    report(
        "Stock PPO, two-step game through BridgeParallelEnv",
        f"{mean:.2f} after {steps:,} steps",
        "6.95 within 30,000 steps",
    )
    assert mean >= 6.95
    assert steps <= 30_000
