import hashlib
import math
import threading

import numpy as np
import pytest

from bridge_server import ConfigError, Trainer
from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.setup import live_settings
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.sampling import sampler
from bridge_server.transport.control import change_settings, fetch_status
from sims.counter import Counter
from tests.support.harness import LOCAL, ONLINE, SIMULATORS, bench, play_env, spaces_of
from tests.support.processes import wait_until
from tests.support.wire import PATIENCE_S, in_thread

# A value for each live setting that must change how training goes on.
CHANGES = {
    "lr": 0.02,
    "actor_lr": 0.02,
    "critic_lr": 0.02,
    "alpha_lr": 0.02,
    "entropy_coeff": 0.5,
    "epsilon": 0.0,
    "kl_coeff": 5.0,
    "kl_target": 1e-12,
    "use_kl_loss": False,
    "target_entropy": 3.0,
    "gamma": 0.5,
    "lambda_": 0.1,
    "train_batch_size_per_learner": 64,
    "minibatch_size": 16,
    "num_epochs": 3,
    "shuffle_batch_per_epoch": False,
    "clip_param": 1e-5,
    "max_kl": 1e-9,
    "vf_clip_param": 0.01,
    "vf_loss_coeff": 0.0,
    "grad_clip": 1e-4,
    "grad_clip_by": "value",
    "vtrace_clip_rho_threshold": 0.1,
    "vtrace_clip_pg_rho_threshold": 0.1,
    "circular_buffer_num_batches": 50,
    "circular_buffer_iterations_per_batch": 1,
    "rollout_fragment_length": 10,
    "training_intensity": 4.0,
    "num_steps_sampled_before_learning_starts": 10_000,
    "n_step": 2,
    "replay_recency": 5.0,
    "tau": 0.5,
    "target_network_update_freq": 10_000,
    "td_error_loss_fn": "huber",
    "store_buffer_in_checkpoints": False,
    "min_sample_timesteps_per_iteration": 200,
    "exploration_noise": 0.01,
    "policy_delay": 7,
    "target_noise": 1.0,
    "target_noise_clip": 0.01,
    "episodes_per_batch": 10,
    "noise_stdev": 1.0,
    "l2_coeff": 1.0,
    "tasks": [{"goal": [3, 3]}],
    "tasks_per_batch": 3,
    "episodes_per_task": 4,
    "inner_lr": 1.0,
}
# These have tests of their own below.
OTHERS = {"curriculum", "evaluation_interval", "evaluation_duration", "min_time_s_per_iteration"}
# It matters only where clients act by themselves, and is tested with them.
OTHERS |= {"max_policy_lag"}
# It matters only with a recording, and is tested with imitation.
OTHERS |= {"imitation_half_life"}
# Under these, each of the settings above comes into play.
BASE = {
    "use_kl_loss": True,
    "kl_target": 1.0,
    "grad_clip": 0.01,
    "td_error_loss_fn": "mse",
    "target_network_update_freq": 1,
    # A change of tasks shows only in the task after the one that simulators have been given.
    "tasks_per_batch": 2,
}
# DDPG is TD3 with other defaults.
ALGORITHMS = [name for name in ONLINE if name != "DDPG"]


def live_names(algo):
    return sorted(ConfigBuilder(algo).resolved().keys() & live_settings.LIVE)


def outcome(algo, change, folder):
    """A digest of all that was learned, when `change` came after the first iteration."""
    base = {name: value for name, value in BASE.items() if name in live_names(algo)}
    with bench(algo, base) as run:
        run.adapter(*SIMULATORS[algo], num_envs=2)
        run.trainer.train()
        assert run.trainer.reset_config(change) is True
        line = run.trainer.train()
        run.trainer.save(folder)
    assert line.get("changes", {}).items() >= change.items()
    saved = read_checkpoint(folder)
    digest = hashlib.sha256(repr(saved.content["coefficients"]).encode())
    for tensors in saved.tensors.values():
        for name in sorted(tensors):
            digest.update(tensors[name].tobytes())
    return digest.hexdigest()


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_live_setting_takes_hold(algo, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_SILENCE_S", math.inf)
    unchanged = outcome(algo, {}, tmp_path)
    assert outcome(algo, {}, tmp_path) == unchanged
    without_effect = [
        name
        for name in live_names(algo)
        if name not in OTHERS and outcome(algo, {name: CHANGES[name]}, tmp_path) == unchanged
    ]
    assert not without_effect


@pytest.fixture
def counting():
    with bench("PPO", {"options.level": 1}, return_window=3) as run:
        run.levels = []

        def play(client):
            while True:
                with client.start_episode() as episode:
                    run.levels.append(episode.options["level"])
                    episode.act([0, 0, 0])
                    episode.end([0, 0, 1], 5.0, terminated=True)

        run.start(play, **spaces_of(Counter))
        run.trainer.train()
        yield run


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"model": {"fcnet_hiddens": [8]}}, "model.fcnet_hiddens: it cannot change while PPO runs"),
        ({"gamma": 2}, "gamma: expected a number from 0 to 1, got 2"),
        ({"gama": 0.9}, 'Did you mean "gamma"'),
        ({"sgd_minibatch_size": 64}, "64 is more than train_batch_size, 32"),
    ],
)
def test_a_change_applies_whole_or_not_at_all(counting, wrong, message):
    settings = counting.trainer.resolved_settings
    with pytest.raises(ConfigError, match=message):
        counting.trainer.reset_config({"lr": 0.5, "options.level": 2, **wrong})
    line = counting.trainer.train()
    assert counting.trainer.resolved_settings == settings
    assert "changes" not in line
    assert line["learner"]["default_policy"]["default_optimizer_learning_rate"] == pytest.approx(
        settings["lr"]
    )
    assert set(counting.levels) == {1}


def test_a_whole_config_can_be_passed(counting):
    trainer = counting.trainer
    trainer.reset_config({**trainer.resolved_settings, "model": {"use_lstm": False}, "lambda": 0.5})
    trainer.reset_config({**trainer.algorithm.config.to_dict(), "num_sgd_iter": 1})
    assert trainer.train()["changes"] == {"lambda_": 0.5, "num_epochs": 1}


def test_options_reach_the_next_episodes(counting):
    seen = len(counting.levels)
    counting.trainer.reset_config({"options": {"level": {"gap-width": 2}}})
    counting.trainer.train()
    assert counting.levels[seen + 1 :] == [{"gap-width": 2}] * len(counting.levels[seen + 1 :])
    assert len(counting.levels) > seen + 10


def test_a_curriculum_steps_the_options_by_return_and_survives_a_resume(counting, tmp_path):
    stages = [{"at_return": mean, "options": {"level": mean}} for mean in (4, 5, 6)]
    counting.trainer.reset_config({"curriculum": stages})
    lines = [counting.trainer.train() for _ in range(4)]
    assert [line["curriculum_stage"] for line in lines] == [1, 2, 2, 2]
    assert lines[1]["changes"] == {"options.level": 5}
    assert [line["episodes_in_window"] for line in lines] == [0, 0, 3, 3]
    assert list(dict.fromkeys(counting.levels)) == [1, 4, 5]
    counting.trainer.save(tmp_path)
    with bench(restore=tmp_path) as run:
        assert run.trainer.status()["curriculum_stage"] == 2
        options = run.start(lambda client: client.start_episode().options, **spaces_of(Counter))
        assert options.result() == {"level": 5}


def test_evaluations_and_the_length_of_an_iteration_change_live(counting):
    trainer = counting.trainer
    trainer.reset_config({"evaluation_interval": 2, "evaluation_duration": 3})
    assert trainer.train()["evaluation"]["episodes"] == 3
    trainer.reset_config({"evaluation_interval": None, "min_time_s_per_iteration": 0.5})
    before = trainer.status()["elapsed_s"]
    assert trainer.train()["elapsed_s"] - before >= 0.499


def test_a_running_server_takes_changes_while_it_waits_for_simulators():
    with bench("PPO") as run:
        address = run.trainer.address
        assert fetch_status(address)["state"] == "waiting"
        run.start(play_env, Counter(), 1, **spaces_of(Counter))
        lines = []
        training = threading.Thread(target=lambda: lines.append(run.trainer.train()))
        training.start()
        run.futures[0].result()
        assert change_settings(address, {"lr": "1e-4", "gamma": 0.993}) == {"lr": 1e-4}
        with pytest.raises(ConfigError, match="frame_stack: it cannot change"):
            change_settings(address, {"frame_stack": 2})
        assert fetch_status(address)["settings"]["lr"] == 1e-4
        run.start(play_env, Counter(), **spaces_of(Counter))
        training.join()
    assert lines[0]["changes"] == {"lr": 1e-4}


@pytest.mark.parametrize(
    ("given", "name", "value"),
    [
        ({"lr": "3e-4"}, "lr", 3e-4),
        ({"LR": np.float32(0.5)}, "lr", 0.5),
        ({"lr": [(0, 1e-3), (1e5, 0)]}, "lr", [[0, 1e-3], [100_000, 0.0]]),
        ({"train-batch-size": 1e3}, "train_batch_size_per_learner", 1000),
        ({"train_batch_size": 100}, "minibatch_size", 100),
        ({"lambda": 1}, "lambda_", 1.0),
        ({"model_config": {"use-lstm": "yes"}}, "model.use_lstm", True),
        ({"model.fcnet_activation": "ReLU"}, "model.fcnet_activation", "relu"),
        ({"options.Goal-Size": "3"}, "options.Goal-Size", "3"),
    ],
)
def test_settings_mean_what_the_user_meant(given, name, value):
    assert ConfigBuilder("ppo", given).value(name) == value


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("PO", {}, '"PO" is none of PPO.*Did you mean "PPO"'),
        ("nowhere:config", {}, 'no module "nowhere"'),
        ("os:getcwd", {}, "expected a name, an Algorithm class or an algorithm's config"),
        ("PPO", {"learning_rate": 1}, 'Did you mean "lr"'),
        ("PPO", {"use_lstm": True}, 'Did you mean "model.use_lstm"'),
        ("PPO", {"model": {"use_lstn": True}}, 'Did you mean "model.use_lstm"'),
        ("PPO", {"mixer": "vdn"}, "belongs to another algorithm"),
        ("PPO", {"lr": "fast"}, "lr: expected a number from 0, or a schedule"),
        ("PPO", {"lr": math.nan}, "lr: expected"),
        ("PPO", {"lr": [[5, 1], [9, 0]]}, "lr: expected"),
        ("PPO", {"num_sgd_iter": 2.5}, "num_sgd_iter: expected a whole number from 1, got 2.5"),
        ("PPO", {"num_epochs": True}, "num_epochs: expected a whole number"),
        ("PPO", {"model.fcnet_activation": "rleu"}, "'relu'"),
        ("PPO", {"num_env_runners": 4}, "no effect on PPO here. Use --runners, --num-sims"),
        ("PPO", {"observation_filter": "MeanStdFilter"}, "Use normalize_observations"),
        ("DQN", {"model.use_lstm": True}, "DQN has no LSTM. Use frame_stack"),
        ("QMIX", {"mixer": "qmx"}, "expected qmix or vdn or none"),
    ],
)
def test_a_wrong_algorithm_or_setting_is_named(algo, settings, message):
    with pytest.raises(ConfigError, match=message):
        Trainer(algo, settings, listen=LOCAL)


def test_fewer_passes_do_not_freeze_the_target_of_appo():
    with bench("APPO") as run:
        run.adapter(*SIMULATORS["APPO"])
        run.train_until(lambda line: line["iteration"] == 5)
        run.trainer.reset_config({"circular_buffer_iterations_per_batch": 1})
        target = run.learner.module["default_policy"].targets["policy_head"].output.weight
        before = target.clone()
        run.train_until(lambda line: line["iteration"] == 8)
        assert (target != before).any()


def test_a_setting_that_needs_another_one_says_so(caplog):
    ConfigBuilder("PPO", {"kl_coeff": 0.5, "use_kl_loss": True})
    assert not caplog.text
    ConfigBuilder("PPO", {"kl_coeff": 0.5})
    assert "kl_coeff has no effect until use_kl_loss is True" in caplog.text


@pytest.mark.parametrize("algo", ["PPO", "APPO"])
def test_a_mistyped_batch_size_can_be_taken_back_at_once(algo):
    with bench(algo) as run:
        run.adapter("gym", "CartPole-v1")
        run.trainer.train()
        run.trainer.reset_config({"train_batch_size": 3_200_000})
        training = in_thread(run.trainer.train)
        wait_until(lambda: run.trainer.status()["steps"]["queued"] > 100, "a growing batch")
        run.trainer.reset_config({"train_batch_size": 32})
        assert training.result(PATIENCE_S)["env_steps"] < 100_000


def test_the_presets_minibatch_comes_back_with_the_batch():
    builder = ConfigBuilder("PPO").changed({"train_batch_size": 20})
    assert builder.changed({"train_batch_size": 2048}).value("minibatch_size") == 256


@pytest.mark.parametrize(
    "settings",
    [
        {"options.x": float("nan")},
        {"options": {"x": {"y": [1, np.float32("nan")]}}},
        {"curriculum": [{"at_return": 1, "options": {"x": float("nan")}}]},
    ],
)
def test_an_option_that_is_nan_is_refused(settings):
    with pytest.raises(ConfigError, match="got NaN"):
        ConfigBuilder("PPO").changed(settings)
