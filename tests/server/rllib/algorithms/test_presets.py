"""The presets learn what once defeated them, and their maths is right."""

import copy
import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from bridge_client.wire.layout import Layout
from bridge_server import ConfigError, Trainer
from bridge_server.config.model_settings import ModelSettings
from bridge_server.policy.actions import NEVER
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.models.networks import PolicyHead
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.server.rllib.algorithms import tasks
from tests.support.harness import LOCAL, UNSCALED, bench, play_env, spaces_of

POLICY = "default_policy"
LSTM = {"model.use_lstm": True, "model.max_seq_len": 4, "model.lstm_cell_size": 8}


def preset(algo, task, envs):
    sim = f"bridge-client gym {tasks.__name__}:{task} --num-envs {envs}"
    return Trainer(algo, listen=LOCAL, sim=sim, seed=0)


def test_dqn_is_not_put_off_by_the_falls_of_its_own_exploration():
    with preset("DQN", "Tightrope", 32) as trainer:
        while trainer.train()["env_steps"] < 6000:
            pass
        assert trainer.evaluate(1)["episode_return_mean"] == 1


def test_dqns_return_ends_before_an_action_that_its_policy_would_not_take():
    env = tasks.Tightrope()
    settings = {"lr": 0, "n_step": 3, "gamma": 0.5, "train_batch_size": 256, "epsilon": 0.5}
    with bench("DQN", settings | {"normalize_returns": False}) as run:
        head = run.start(play_env, env, **spaces_of(env)) and run.learner.module[POLICY].q_head
        head.advantage.output.bias.data[0] = 100
        run.trainer.algorithm.send_weights()
        run.train_until(lambda line: line["env_steps"] > 300)
        batch = run.trainer.algorithm.draw()[POLICY]
    forward = batch["actions"] == 0
    place, steps = batch["obs"][forward], batch["n_step"][forward]
    assert set(steps) == {1, 2, 3}
    assert (batch["new_obs"][forward] == place + steps).all()
    assert (batch["terminateds"][forward] == (place + steps == 4)).all()
    assert (batch["rewards"][forward] == (place + steps == 4) * 0.5 ** (steps - 1)).all()


@pytest.mark.parametrize("settings", [{}, LSTM])
def test_ppos_advantages_are_standardised_over_real_steps_alone(settings):
    with bench("PPO", {**settings, "train_batch_size": 200, "gamma": 0.9}) as run:
        run.adapter("gym", "CartPole-v1", num_envs=20)
        run.trainer.train()
        chunks, batches = run.trainer.algorithm.env_runner.sample(), run.spy()
        run.learner.update(episodes=chunks)
    batch = batches[0][POLICY]
    advantages = batch["advantages"][batch["loss_mask"]]
    assert advantages.size < batch["advantages"].size
    assert (advantages.mean(), advantages.std()) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize("algo", ["PPO", "APPO", "IMPALA", "PG"])
def test_a_policy_that_has_had_no_reward_explores_as_at_first(algo):
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 0.0)
    with bench(algo, {"lr": 0.05} | ({} if algo == "PG" else {"entropy_coeff": 0})) as run:
        run.start(play_env, env, **spaces_of(env))
        before = run.weights()
        run.train_until(lambda line: line["iteration"] == 5)
        assert all((value == before[name]).all() for name, value in run.weights().items())


@pytest.mark.parametrize("algo", ["PPO", "APPO"])
def test_max_kl_holds_an_update_near_the_policy_that_sampled(algo):
    def moved(max_kl):
        settings = {"lr": 0.003, "clip_param": 100, "max_kl": max_kl, "train_batch_size": 200}
        with bench(algo, settings) as run:
            run.adapter("gym", "CartPole-v1", num_envs=4)
            chunks = run.trainer.algorithm.env_runner.sample()
            run.learner.update(episodes=copy.deepcopy(chunks), num_epochs=300)
            seen = np.concatenate([chunk.get_observations() for chunk in chunks])
            outputs = run.learner.module[POLICY].forward_train({"obs": torch.tensor(seen)})
        # The policy that sampled was uniform.
        return -outputs["action_dist_inputs"].log_softmax(-1).mean().item() - math.log(2)

    assert moved(0.02) < 0.04 < 0.2 < moved(None)


@pytest.mark.parametrize(("mask", "legal"), [(None, 4), ([1, 0, 1, 0], 2), ([0, 0, 1, 0], 1)])
def test_discrete_sac_aims_at_an_entropy_that_its_legal_actions_can_reach(mask, legal):
    def play(client):
        while True:
            with client.start_episode() as episode:
                episode.end(0, float(episode.act(0, mask=mask)), terminated=True)

    with bench("SAC") as run:
        run.start(play, observation_space=spaces.Discrete(2), action_space=spaces.Discrete(4))
        learned = run.train_until(lambda line: line["learner"])["learner"][POLICY]
        assert learned["target_entropy"] == pytest.approx(0.3 * math.log(legal), abs=1e-4)
        run.trainer.reset_config({"target_entropy": 0.1})
        assert run.trainer.train()["learner"][POLICY]["target_entropy"] == pytest.approx(0.1)


def one_step(client, last):
    """Each episode goes from 0 to `last`, earns 1, and meets its time limit."""
    while True:
        with client.start_episode() as episode:
            episode.act(0)
            episode.end(last, 1.0, terminated=False)


@pytest.mark.parametrize("algo", ["APPO", "IMPALA"])
def test_vtrace_looks_beyond_a_time_limit_however_dense_the_actions_are(algo):
    settings = {"gamma": 0.5, "normalize_returns": False, "lr": 0}
    with bench(algo, settings) as run:
        run.start(
            one_step, 0, observation_space=spaces.Discrete(1), action_space=spaces.Box(-1, 1, (64,))
        )
        module = run.learner.module[POLICY]
        module.value_head.output.bias.data[:] = 2  # The true value.
        for head in (module.policy_head, *filter(None, [dict(module.targets).get("policy_head")])):
            head.log_std.data[:] = math.log(0.01)
        run.trainer.algorithm.send_weights()
        batches = run.spy()
        assert run.trainer.train()["learner"][POLICY]["vf_loss"] == pytest.approx(0, abs=1e-6)
    assert 100 < batches[0][POLICY]["action_logp"].min() < NEVER


@pytest.mark.parametrize("algo", ["IMPALA", "APPO"])
def test_true_values_stay_where_a_minibatch_ends_within_a_chunk(algo):
    settings = {"gamma": 0.5, "normalize_returns": False, "model.fcnet_hiddens": []}
    settings |= {"minibatch_size": 5, "rollout_fragment_length": 5}
    with bench(algo, settings) as run:
        run.start(
            one_step, 1, observation_space=spaces.Discrete(2), action_space=spaces.Discrete(2)
        )
        values = run.learner.module[POLICY].value_head.output.weight.data[0]
        values[0], values[1] = 1 + 0.5 * 4, 4
        assert run.trainer.train()["learner"]
    assert values.tolist() == [3, 4]
    with pytest.raises(ConfigError, match="minibatch_size: V-trace needs 3 or more"):
        ConfigBuilder(algo, {"minibatch_size": 2, "rollout_fragment_length": 2})


def test_crossqs_target_entropy_is_a_third_of_sacs_unless_it_is_given():
    with bench("CrossQ") as run:
        run.adapter("gym", "Pendulum-v1")
        for given, expected in [("auto", -1 / 3), (-2, -2), ("auto", -1 / 3)]:
            run.trainer.reset_config({"target_entropy": given})
            learned = run.trainer.train()["learner"][POLICY]
            assert learned["target_entropy"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("algo", [name for name in SPECS if name != "ES"])
def test_gradients_are_bounded(algo):
    assert ConfigBuilder(algo).config.grad_clip <= 10


@pytest.mark.parametrize(
    "algo", [name for name in SPECS if "input" in SPECS[name].settings and SPECS[name].replays]
)
def test_a_return_of_several_steps_ends_before_an_action_that_the_policy_would_not_take(algo):
    def play(client):
        with client.start_episode() as episode:
            for step, action in enumerate([usual, other, usual, usual, usual]):
                episode.log_action([step], action, float(step > 0))
            episode.end([5], 1.0, terminated=True)

    discrete = algo == "DQN"
    space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (2,))
    usual, other = (0, 1) if discrete else ([0.9, 0.2], [0.9, -0.9])
    with bench(algo, {"n_step": 3, "gamma": 1, "train_batch_size": 200, **UNSCALED}) as run:
        playing = run.start(play, observation_space=spaces.Box(0, 5, (1,)), action_space=space)
        algorithm = run.trainer.algorithm
        module = algorithm.env_runner.policy_set.module[POLICY]
        output = (module.q_head.advantage if discrete else module.policy_head).output
        output.weight.data[:], output.bias.data[:2] = 0, torch.tensor([1.0, 0.5])
        run.serve_until(playing)
        algorithm.store(algorithm.env_runner.gather(lambda rollout: rollout.chunks).chunks)
        batch = algorithm.draw()[POLICY]
    returns = dict(zip(batch["obs"][:, 0].tolist(), batch["rewards"].tolist(), strict=True))
    assert returns == {0: 1, 1: 3, 2: 3, 3: 2, 4: 1}


@pytest.mark.parametrize(
    ("algo", "settings", "numbers", "spread"),
    [
        ("PPO", {}, 2, 1.0),
        ("PPO", {}, 4, 0.75),
        ("PPO", {}, 9, 0.5),
        ("PPO", {"model.initial_std": 0.1, "model.free_log_std": False}, 2, 0.1),
        ("APPO", {}, 9, 1.0),
    ],
)
def test_a_new_policy_has_the_initial_spread_and_even_choices(algo, settings, numbers, spread):
    def first_actions(client):
        return client.act([client.start_episode() for _ in range(900)], [0] * 900)

    actions = spaces.Tuple([spaces.Box(-np.inf, np.inf, (numbers,)), spaces.Discrete(3)])
    declaration = {"observation_space": spaces.Discrete(1), "action_space": actions}
    with bench(algo, settings) as run:
        forces, choices = zip(
            *run.serve_until(run.start(first_actions, **declaration)), strict=True
        )
    np.testing.assert_allclose(np.std(forces, 0), spread, rtol=0.1)
    np.testing.assert_allclose(np.mean(forces, 0), 0, atol=0.15 * spread)
    np.testing.assert_allclose(np.bincount(choices), 300, rtol=0.2)


@pytest.mark.parametrize("limit", [1, np.inf])
def test_a_first_spread_can_be_learned_whatever_its_limit(limit):
    settings = ModelSettings(initial_std=0.1, log_std_clip_param=limit, free_log_std=True)
    head = PolicyHead(4, Layout(spaces.Box(-1, 1, (2,)), "action"), settings)
    head(torch.zeros(1, 4)).sum().backward()
    assert head.log_std.grad.all()
