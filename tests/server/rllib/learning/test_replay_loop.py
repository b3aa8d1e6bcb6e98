"""Updates beside simulation, a recording in each batch, correlated noise, and CrossQ's update."""

import copy
import itertools
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer
from torch.nn.utils import parameters_to_vector

from bridge_client import Policy
from bridge_server import Trainer
from bridge_server.errors import SettingError
from bridge_server.recording.directory import RecordingError
from bridge_server.rllib.acting.correlated_noise import CorrelatedNoise
from bridge_server.rllib.export.exporter import Exporter
from bridge_server.rllib.learning.columnar import as_tensors
from bridge_server.rllib.learning.replay import ReplayBuffer
from bridge_server.rllib.models.distributions import squashed_sample
from tests.support.harness import SIMULATORS, UNSCALED, bench

BOX = spaces.Box(-1, 1, (1,))
PLAIN = {"observation_space": spaces.Box(-9999, 9999, (1,)), "action_space": BOX}
POLICY = "default_policy"


def count(client, first, log, episodes=None, length=8, before_step=lambda: None):
    """Each episode shows `first` and the numbers after it, and pays what it shows."""
    for _ in itertools.repeat(None) if episodes is None else range(episodes):
        with client.start_episode() as episode:
            for number in range(first, first + length):
                before_step()
                log.append(episode.act([number], number * (number > first)).item())
            episode.end([first + length], first + length, terminated=True)


@pytest.mark.parametrize("algo", ["SAC", "CrossQ", "TD3"])
def test_a_seed_gives_the_same_run_whether_the_simulator_or_the_learner_is_slower(algo):
    def outcome(learner_waits):
        with bench(algo) as run:
            log, idle = [], threading.Event()
            idle.set()
            run.start(
                count, 0, log, None, 8, (lambda: None) if learner_waits else idle.wait, **PLAIN
            )
            algorithm, replayed = run.trainer.algorithm, []
            replay, sampler = algorithm.replay, algorithm.env_runner.sampler

            def paced(updates):
                idle.clear()
                if learner_waits:  # It would wait for ever if the simulator waited for it.
                    assert run.trainer._hub.wait_for(lambda: sampler.rollout.env_steps >= 16, 60)
                replay(updates)
                replayed.append(updates)
                idle.set()

            algorithm.replay = paced
            steps = run.train_until(lambda line: line["iteration"] == 2)["env_steps"]
            # The last rollout's update is still owed.
            assert sum(replayed) == (steps - 16) * 2 / 32
            return log[:steps], run.weights()

    np.testing.assert_equal(outcome(True), outcome(False))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    with bench("SAC", record=folder) as run:
        run.serve_until(run.start(count, 100, actions := [], 1, **PLAIN))
    return str(folder), np.array(actions)


@pytest.mark.parametrize("prioritized", [False, True])
def test_half_of_each_batch_is_from_the_recording(recording, prioritized):
    folder, actions = recording
    kind = "Prioritized" * prioritized + "EpisodeReplayBuffer"
    settings = {"input": folder, "frame_stack": 2, "replay_buffer_config.type": kind, **UNSCALED}
    with bench("CrossQ", settings) as run:
        run.start(count, 0, [], **PLAIN)
        batches = run.spy()
        run.trainer.train()
        priorities = run.trainer.algorithm.buffer(POLICY).priorities()["values"]
    assert (len(set(priorities)) > 2) == prioritized
    assert len(batches) == 3
    for batch in (own[POLICY] for own in batches):
        before, shown = batch["obs"].T
        recorded = shown >= 100
        assert recorded.sum() == 16
        np.testing.assert_array_equal(before, np.maximum(shown - 1, 100 * recorded))
        np.testing.assert_array_equal(batch["new_obs"][:, 1], shown + 1)
        np.testing.assert_array_equal(batch["rewards"], shown + 1)
        np.testing.assert_array_equal(batch["terminateds"], shown % 100 == 7)
        taken = actions[shown[recorded].astype(int) - 100]
        np.testing.assert_allclose(batch["actions"][recorded, 0], taken, atol=1e-6)


def test_a_recorded_return_goes_on_through_actions_that_the_policy_would_not_take(recording):
    with bench("CrossQ", {"input": recording[0], "n_step": 3, **UNSCALED}) as run:
        run.start(count, 0, [], **PLAIN)
        run.trainer.train()
        run.learner.module[POLICY].policy_head.output.bias.data[0] = -10 * np.sign(recording[1][3])
        run.trainer.algorithm.send_weights()
        batches = [run.trainer.algorithm.draw()[POLICY] for _ in range(4)]
    shown, steps = (np.concatenate([own[n] for own in batches], None) for n in ("obs", "n_step"))
    recorded = shown >= 100
    assert set(shown[recorded]) == set(range(100, 108))
    np.testing.assert_array_equal(steps[recorded], np.minimum(108 - shown[recorded], 3))


def test_a_recording_of_other_spaces_is_refused_before_the_first_step(recording):
    with bench("SAC", {"input": recording[0]}) as run:
        run.adapter(*SIMULATORS["SAC"])
        with pytest.raises(RecordingError, match="has other spaces than this run"):
            run.trainer.train()
        assert run.trainer.status()["env_steps"] == 0


@pytest.mark.parametrize("mode", ["remote", "local"])
@pytest.mark.parametrize(("algo", "correlation"), [("CrossQ", 0.8), ("TD3", 0.5), ("SAC", 0)])
def test_noise_is_correlated_within_an_episode_and_keeps_its_spread(algo, correlation, mode):
    def play(client):
        played = []
        for _ in range(2):
            episodes = [client.start_episode() for _ in range(500)]
            played += [np.ravel(client.act(episodes, [[0]] * 500)) for _ in range(2)]
            for episode in episodes:
                episode.end([0], 0, terminated=True)
        return np.array(played)

    # A schedule that has reached its end.
    settings = {"noise_correlation": [[0, 0.1], [1, correlation]] if algo == "TD3" else correlation}
    if algo == "TD3":
        settings["exploration_noise"] = 0.1
    with bench(algo, settings) as run:
        run.trainer._metrics.env_steps = 1
        actions = run.serve_until(run.start(play, **PLAIN, inference_mode=mode))
    noise = actions / 0.1 if algo == "TD3" else np.arctanh(actions)
    np.testing.assert_allclose(noise.std(axis=1), 1, atol=0.15)
    expected = [correlation, 0, correlation]
    np.testing.assert_allclose(np.corrcoef(noise).diagonal(1), expected, atol=0.15)


@pytest.mark.parametrize("mode", ["remote", "local"])
def test_dqns_random_choice_lasts_within_an_episode_and_stays_uniform_and_legal(mode):
    def play(client):
        played, masks = [], [[True, True, False, True]] * 600
        for _ in range(2):
            episodes = [client.start_episode() for _ in range(600)]
            played += [client.act(episodes, [[0]] * 600, masks=masks) for _ in range(2)]
            for episode in episodes:
                episode.end([0], 0, terminated=True)
        return np.array(played)

    declared = PLAIN | {"action_space": spaces.Discrete(4), "inference_mode": mode}
    with bench("DQN", {"epsilon": 1.0}) as run:
        actions = run.serve_until(run.start(play, **declared))
    for step in actions:
        np.testing.assert_allclose(np.bincount(step), [200, 200, 0, 200], rtol=0.2)
    kept = (actions[1:] == actions[:-1]).mean(axis=1)
    np.testing.assert_allclose(kept, [0.7, 1 / 3, 0.7], atol=0.08)


def test_by_default_only_an_action_of_one_or_two_numbers_has_correlated_noise():
    assert CorrelatedNoise.of("auto", 2).shares(0) == pytest.approx((0.8, 0.6))
    assert CorrelatedNoise.of("auto", 2).shares(6000) == (0, 1)
    assert CorrelatedNoise.of("auto", 3) is None
    assert CorrelatedNoise.of(0.6, 3).shares(6000) == pytest.approx((0.6, 0.8))


@pytest.mark.parametrize("alpha", [0.0, 0.6])
@pytest.mark.parametrize("recency", [0, 1, 2])
def test_newer_steps_are_drawn_more_often_in_a_buffer_that_has_wrapped(alpha, recency):
    buffer = ReplayBuffer(1000, alpha, seed=0)
    for start in range(0, 1700, 100):
        buffer.link(buffer.append({"step": np.arange(start, start + 100)}), {})
    steps = buffer.columns["step"][buffer.sample(20_000, 0.0, recency)[0]]
    assert steps.min() >= 700
    assert (steps < 1200).mean() == pytest.approx(0.5 ** (1 + recency), abs=0.015)


def test_a_squashed_sample_has_rllibs_probability():
    torch.manual_seed(0)
    logits, noise = torch.randn(50, 6).double() / 4, torch.randn(50, 3).double()
    actions, log_p = squashed_sample(logits, noise)
    expected = TorchSquashedGaussian.from_logits(logits).logp(actions)
    torch.testing.assert_close(log_p, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tau", [1.0, 0.0])
def test_crossq_values_both_pairs_by_the_statistics_of_both(tau, tmp_path):
    with bench("CrossQ", {"tau": tau, "learning_starts": 32, "policy_delay": 3}) as run:
        run.adapter(*SIMULATORS["CrossQ"])
        run.trainer.train()
        module, batch = run.learner.module[POLICY], as_tensors(run.trainer.algorithm.draw()[POLICY])
        policy_set = run.trainer.algorithm.env_runner.policy_set
        (tmp_path / "policy.onnx").write_bytes(Exporter(policy_set).serialize(0))
        twin = copy.deepcopy(module)
        outputs = module.forward_train(batch)
        following, _ = twin.sample(twin.policy_head(twin.encoder(batch["new_obs"])))
        seen = torch.cat([batch["obs"], batch["new_obs"]])
        actions = torch.cat([batch["actions"], following])

        def values(critic):
            """By torch's own layers."""
            head, hidden = critic.head, torch.cat([critic.encoder.features(seen), actions], 1)
            hidden = head.norms[1](head.layers[0](head.norms[0](hidden))).relu()
            return head.output(hidden)[:, 0] * module.settings.value_scale

        judges = twin.critics if tau == 1 else twin.targets["critics"]
        torch.testing.assert_close(outputs["qf_preds"], values(twin.critics[0])[:32])
        lesser, greater = torch.stack([values(own)[32:] for own in judges]).sort(0).values
        torch.testing.assert_close(outputs["q_target_next"], 0.75 * lesser + 0.25 * greater)

        moved = []
        for _ in range(6):
            before = [parameters_to_vector(own.parameters()) for own in (module.critics, module.pi)]
            run.trainer.algorithm.replay(1)
            after = [parameters_to_vector(own.parameters()) for own in (module.critics, module.pi)]
            moved.append([not torch.equal(*pair) for pair in zip(before, after, strict=True)])
    assert np.sum(moved, 0).tolist() == [6, 2]
    norms = module.critics[1].head.layers[0].weight.detach().norm(dim=1)
    np.testing.assert_allclose(norms, 3**-0.5, rtol=1e-5)
    assert Policy.load(tmp_path / "policy.onnx").act([1, 0, 0]).shape == (1,)


@pytest.mark.parametrize(("length", "start"), [(2, 16), (20, 64), (9000, 160)])
def test_learning_waits_for_whole_episodes_but_not_for_ever(length, start):
    settings = {"learning_starts_episodes": 3, "min_sample_timesteps_per_iteration": 16}
    with bench("SAC", settings) as run:
        run.start(count, 0, [], None, length, **PLAIN)
        assert run.train_until(lambda line: line["learner"])["env_steps"] == start + 16


class OwnBuffer(EpisodeReplayBuffer):
    pass


def test_a_buffer_of_ones_own_refuses_the_settings_that_it_would_ignore():
    config = DQNConfig().training(
        replay_buffer_config={"type": f"{__name__}.OwnBuffer"},
        num_steps_sampled_before_learning_starts=32,
    )
    refusal = "replay_recency: it has no effect with a replay buffer class of your own"
    with pytest.raises(SettingError, match=refusal):
        Trainer(config, {"replay_recency": 1})
    with bench(
        config, {"min_time_s_per_iteration": None, "min_sample_timesteps_per_iteration": 40}
    ) as run:
        run.adapter(*SIMULATORS["DQN"])
        run.train_until(lambda line: line["learner"])
        assert isinstance(run.trainer.algorithm.local_replay_buffer, OwnBuffer)
        with pytest.raises(SettingError, match=refusal):
            run.trainer.reset_config({"replay_recency": 2})


def test_what_rllib_cannot_do_with_a_buffer_of_ones_own_is_refused_with_the_cure():
    path = f"{__name__}.OwnBuffer"
    with pytest.raises(SettingError, match=f'only by its path: "{path}"'):
        Trainer(DQNConfig().training(replay_buffer_config={"type": OwnBuffer}))
    config = DQNConfig().training(
        replay_buffer_config={"type": path}, num_steps_sampled_before_learning_starts=32
    )
    config.n_step = 1, 3
    for settings in ({"n_step": [1, 3]}, {"rollout_fragment_length": 4}):
        with pytest.raises(SettingError, match="a range must be a tuple in your config"):
            Trainer(config, settings)
    quick = {"min_time_s_per_iteration": None, "min_sample_timesteps_per_iteration": 40}
    with bench(config, quick) as run:
        run.adapter(*SIMULATORS["DQN"])
        assert run.train_until(lambda line: line["learner"])


@pytest.mark.parametrize("algo", ["DQN", "SAC", "CrossQ"])
def test_returns_may_span_rollouts_and_their_length_may_be_a_range(algo):
    with bench(algo, {"n_step": [2, 3], "rollout_fragment_length": 1}) as run:
        run.adapter(*SIMULATORS[algo])
        run.train_until(lambda line: line["learner"])
        algorithm = run.trainer.algorithm
        assert algorithm.config.get_rollout_fragment_length() == 1
        algorithm._judge = lambda _: None
        assert {algorithm.draw()[POLICY]["n_step"].max() for _ in range(30)} == {2, 3}
        run.trainer.reset_config({"n_step": 4})
        assert algorithm.draw()[POLICY]["n_step"].max() == 4


def test_a_range_of_n_step_must_rise():
    with pytest.raises(SettingError, match="n_step: expected a whole number, or a range from"):
        Trainer("DQN", {"n_step": [3, 2]})
