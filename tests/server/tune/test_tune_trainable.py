"""BridgeTrainable, called as Tune calls it, with real simulators and no Ray cluster."""

import math
import os

import numpy as np
import psutil
import pytest
from ray.tune.trainable import trainable as tune_trainable

from bridge_server import BridgeTrainable, ConfigError, load_policy
from bridge_server.checkpoints import read_checkpoint
from bridge_server.tune.trial_config import builder_for

CONFIG = {
    "algo": "PPO",
    "sim": "bridge-client gym CartPole-v1 --num-envs 8",
    "seed": 0,
    "settings": {"train_batch_size": 256, "num_epochs": 1, "model": {"fcnet_hiddens": [8]}},
    "lr": 1e-2,
}


@pytest.fixture(scope="module")
def actor(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        home = str(tmp_path_factory.mktemp("ray_results"))
        patch.setattr(tune_trainable, "DEFAULT_STORAGE_PATH", home)
        trainable = BridgeTrainable(dict(CONFIG))
    yield trainable
    trainable.stop()


@pytest.fixture
def trial(actor, tmp_path, monkeypatch):
    """A new trial on the used actor, as with `reuse_actors`."""
    monkeypatch.setattr(tune_trainable, "DEFAULT_STORAGE_PATH", str(tmp_path / "ray_results"))
    assert actor.reset(dict(CONFIG))
    return actor


def weights(trial, path):
    """Without the inputs' scales, which move whatever the learning rate is."""
    saved = read_checkpoint(trial.save(str(path)).checkpoint.path).tensors["weights"]
    return {name: own for name, own in saved.items() if not name.endswith((".offset", ".scale"))}


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)


def simulators():
    children = psutil.Process(os.getpid()).children()
    return {child.pid for child in children if "CartPole-v1" in child.cmdline()}


def test_an_exploit_copies_the_weights_and_keeps_the_mutated_settings(trial, tmp_path):
    trial.train()
    donor_result = trial.train()
    donor = trial.save(str(tmp_path / "donor"))
    (tmp_path / "donor" / ".metadata.json").write_text("{}")  # Tune may add such files.
    donors_weights = weights(trial, tmp_path / "donor")
    trial.reset(CONFIG | {"lr": 1e-3, "lambda": 0.5})
    trial.train()
    assert not same(weights(trial, tmp_path / "own"), donors_weights)
    algorithm = trial.trainer.algorithm

    trial.reset(CONFIG | {"lr": 0.0, "lambda": 0.6})
    trial.restore(donor)
    result = trial.train()

    assert trial.trainer.algorithm is algorithm
    # They are the donor's, and the donor's learning rate would have moved them.
    assert same(weights(trial, tmp_path / "after"), donors_weights)
    assert algorithm.config.lambda_ == result["settings"]["lambda_"] == 0.6
    assert result["iteration"] == result["training_iteration"] == 3
    assert result["env_steps"] >= donor_result["env_steps"] + 256
    assert load_policy(tmp_path / "after").act([0.0, 0.0, 0.0, 0.0]) in (0, 1)


def test_a_new_trial_inherits_no_weights_counters_or_settings(trial, tmp_path):
    initial = weights(trial, tmp_path / "initial")
    trial.reset_config({"gamma": 0.5})
    trial.train()
    assert not same(weights(trial, tmp_path / "trained"), initial)

    trial.reset(CONFIG | {"lr": 0.0, "gamma": 0.5})
    result = trial.train()
    assert (result["iteration"], result["training_iteration"]) == (1, 1)
    assert result["env_steps"] < 2 * 256
    assert same(weights(trial, tmp_path / "second"), initial)

    trial.reset(dict(CONFIG))
    trial.restore(str(tmp_path / "trained"))
    assert trial.trainer.algorithm.config.gamma == 0.993


def test_a_trial_takes_a_checkpoint_of_a_former_preset(trial, tmp_path):
    former = {"model.normalize_inputs": False, "normalize_returns": False, "model.value_scale": 10}
    trial.reset(CONFIG | former)
    trial.train()
    saved = weights(trial, tmp_path / "former")
    trial.reset(dict(CONFIG))
    trial.restore(str(tmp_path / "former"))
    assert same(weights(trial, tmp_path / "restored"), saved)
    assert former.items() <= trial.train()["settings"].items()


def test_a_rebuild_keeps_the_port_the_simulators_and_weights_that_fit(trial, tmp_path, caplog):
    address, trainer, processes = trial.train()["address"], trial.trainer, simulators()
    before = weights(trial, tmp_path / "before")

    assert trial.reset_config({"batch_mode": "complete_episodes"})
    assert trial.trainer is not trainer
    assert same(weights(trial, tmp_path / "after"), before)
    assert trial.train()["iteration"] == 2

    assert trial.reset_config({"model.fcnet_hiddens": [5]})
    result = trial.train()
    assert "Training starts afresh" in caplog.text
    assert (5, 4) in [array.shape for array in weights(trial, tmp_path / "wider").values()]
    assert (result["iteration"], result["address"]) == (1, address)
    assert result["settings"]["lr"] == CONFIG["lr"]
    assert simulators() == processes != set()


def test_perturbed_values_are_repaired_and_logged(trial, caplog):
    trial.reset_config(
        {"lambda": 1.14, "num_sgd_iter": 0.4, "train_batch_size": 204.8, "sgd_minibatch_size": 307}
    )
    trial.train()
    config = trial.trainer.algorithm.config
    assert (config.lambda_, config.num_epochs) == (1.0, 1)
    assert config.minibatch_size == config.train_batch_size_per_learner == 205
    assert "lambda cannot be 1.14, so it is 1.0." in caplog.text
    assert "sgd_minibatch_size cannot be 307, so it is 205." in caplog.text


def test_a_wrong_config_changes_nothing(trial):
    trial.train()
    with pytest.raises(ConfigError, match='Did you mean "gamma"'):
        trial.reset_config({"lr": 0.5, "gama": 0.9})
    result = trial.train()
    assert (result["iteration"], result["settings"]["lr"]) == (2, CONFIG["lr"])


def test_every_result_has_numbers_to_rank_by(trial):
    trial.reset(CONFIG | {"train_batch_size": 16})
    result = trial.train()
    assert math.isnan(result["episode_return_mean"])
    assert math.isnan(result["evaluation"]["episode_return_mean"])

    trial.reset(CONFIG | {"evaluation_interval": 50, "evaluation_duration": 2, "stop_steps": 700})
    results = [trial.train() for _ in range(3)]
    assert [result["done"] for result in results] == [False, False, True]
    assert results[0]["evaluation"] == results[1]["evaluation"]
    assert results[0]["evaluation"]["episode_return_mean"] >= 8
    assert trial.trainer.status()["evaluation"]["episodes"] == 4  # At the first and the last.


def test_a_restored_trial_has_the_options_of_its_curriculum_stage(trial, tmp_path):
    stages = [{"at_return": 1, "options": {"level": 2}}]
    config = CONFIG | {"return_window": 1, "curriculum": stages, "options": {"level": 1}}
    trial.reset(dict(config))
    assert trial.train()["settings"]["options.level"] == 2
    saved = trial.save(str(tmp_path / "saved"))
    trial.reset(dict(config))
    trial.restore(saved)
    assert trial.trainer.settings["options.level"] == 2


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"token": "secret"}, "Use token_file"),
        ({"num_sims": 0}, "num_sims: expected a whole number of 1 or more"),
        ({"stop_step": 5}, 'Did you mean "stop_steps"'),
        ({"lr": -0.1}, "lr: expected a number from 0"),
        ({"lambda": math.nan}, "lambda: expected a number from 0 to 1"),
        ({"settings": [1]}, "settings: expected a mapping"),
    ],
)
def test_what_no_perturbation_explains_is_refused(config, words):
    with pytest.raises(ConfigError, match=words):
        builder_for(config)
