"""A run that diverges goes back to its last sound state, and its simulators go on."""

import numpy as np
import pytest

from bridge_server import TrainingDiverged
from sims.counter import Counter
from tests.support.harness import bench, play_env, preset_config, spaces_of


def spoil(run, where):
    runner = run.trainer.algorithm.env_runner
    module = runner.module if where == "actor" else run.learner.module["default_policy"]
    module.encoder.mlp.layers[0].weight.data.fill_(np.nan)


@pytest.mark.parametrize(
    ("algo", "where"),
    [("PPO", "learner"), ("PPO", "actor"), ("DQN", "learner"), ("callbacks", "actor")],
)
def test_it_goes_back_three_times_and_no_nan_leaves_the_server(algo, where, caplog):
    if algo == "callbacks":
        algo = preset_config("PPO", on_episode_step=lambda **_: None)
    with bench(algo) as run:
        playing = run.start(play_env, Counter(), **spaces_of(Counter))
        run.trainer.train()
        for count in (1, 2, 3):
            spoil(run, where)
            line = run.trainer.train()
            assert (line["rollbacks"], line["iteration"]) == (count, count + 1)
            assert all(np.isfinite(value).all() for value in run.weights().values())
        steps = line["steps"]
        assert steps["received"] == steps["trained"] + steps["queued"]
        assert "gone back: 3" in run.trainer.status()["notes"][-1]
        spoil(run, where)
        with pytest.raises(TrainingDiverged, match=r"default_policy.* 3 times already\. Lower"):
            run.trainer.train()
        assert not playing.done()
    assert "goes back to its state after iteration 0 (3 of at most 3 times)" in caplog.text


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weights_that_are_finite_but_ruined_are_not_gone_back_to():
    with bench("PPO", {"num_epochs": 1, "minibatch_size": None, "vf_clip_param": np.inf}) as run:
        run.start(play_env, Counter(), **spaces_of(Counter))
        run.trainer.train()
        sound = run.weights()
        run.trainer.reset_config({"lr": 1e30})
        run.trainer.train()
        assert 1e20 < max(np.abs(value).max() for value in run.weights().values()) < np.inf
        run.trainer.reset_config({"lr": 0})
        assert run.trainer.train()["rollbacks"] == 1
        np.testing.assert_equal(run.weights(), sound)
