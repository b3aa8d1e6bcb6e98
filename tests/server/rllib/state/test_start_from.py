"""`start_from` with several policies: renamed ones, and one at a time."""

import numpy as np
import pytest

from bridge_server import ConfigError, Trainer
from bridge_server.checkpoints import read_checkpoint
from bridge_server.config import settings_layer
from tests.server.games.small_games import HERE
from tests.support.harness import LOCAL, TINY, bench

APART = {"policy_of.left_0": "hero", "policy_of.left_1": "rival"}
OTHER_NAMES = {"policy_of.left_0": "ann", "policy_of.left_1": "bob"}


def trained(folder, settings, algo="PPO"):
    with bench(algo, {"normalize_observations": True, **settings}) as run:
        run.adapter("pettingzoo", f"{HERE}:Highest", 4)
        run.trainer.train()
        run.trainer.save(folder)
    return str(folder)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("shared"), {})


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    # The one model setting on which two checkpoints need not agree.
    settings = OTHER_NAMES | {"model.initial_std": 1}
    return trained(tmp_path_factory.mktemp("apart"), settings)


def state_of(checkpoint, policy):
    found = {
        (part, name.partition("/")[2]): value
        for part in ("weights", "normalizers", "statistics")
        for name, value in checkpoint.tensors[part].items()
        if name.startswith(f"{policy}/")
    }
    assert {part for part, _ in found} >= {"weights", "normalizers"}
    return found


def begun(settings):
    with Trainer("PPO", TINY["PPO"] | settings, listen=LOCAL, seed=5) as trainer:
        return trainer.snapshot()


def test_renamed_policies_start_from_those_that_played_their_agents(shared, apart):
    for path, formers in ((shared, ("left", "left")), (apart, ("ann", "bob"))):
        start = begun({"start_from": path, **APART})
        for policy, former in zip(("hero", "rival"), formers, strict=True):
            np.testing.assert_equal(
                state_of(start, policy), state_of(read_checkpoint(path), former)
            )


def test_one_policy_takes_another_checkpoint_than_the_rest(shared, apart):
    words = [f"start_from.rival={apart}:ann", f"start_from={shared}"]
    start = begun(settings_layer.values(settings_layer.from_words(words)) | APART)
    np.testing.assert_equal(state_of(start, "hero"), state_of(read_checkpoint(shared), "left"))
    np.testing.assert_equal(state_of(start, "rival"), state_of(read_checkpoint(apart), "ann"))


def test_a_frozen_opponent_stays_as_it_was_saved(shared, tmp_path):
    settings = {"start_from": {"rival": shared}, "policies_to_train": ["hero"], **APART}
    with bench("APPO", settings) as run:
        before = run.trainer.snapshot()
        run.adapter("pettingzoo", f"{HERE}:Highest", 4)
        run.train_until(lambda line: line["learner"])
        run.trainer.save(tmp_path)
    saved, after = state_of(read_checkpoint(shared), "left"), read_checkpoint(tmp_path)
    frozen = state_of(after, "rival")
    np.testing.assert_equal({key: frozen[key] for key in saved}, saved)
    head = "weights", "policy_head.output.weight"
    heads = saved[head], state_of(before, "hero")[head], state_of(after, "hero")[head]
    assert len({own.tobytes() for own in heads}) == 3


def test_a_frozen_dqn_policy_does_not_explore_afresh():
    with bench("DQN", {"policies_to_train": ["hero"], **APART}) as run:
        run.adapter("pettingzoo", f"{HERE}:Highest")
        modules = run.trainer.algorithm.env_runner.policy_set.module
        first = {name: modules[name].epsilon_schedule.update(0) for name in ("hero", "rival")}
    assert first == {"hero": 1, "rival": pytest.approx(0.02)}


def test_what_cannot_be_told_is_refused_at_once(shared, apart, tmp_path):
    wider = trained(tmp_path, {"model.fcnet_hiddens": [8]})
    for settings, cause in (
        ({"start_from.rivel": shared, **APART}, 'start_from.rivel: .*Did you mean "rival"'),
        ({"start_from.rival": shared}, "policy_of gives agents a policy"),
        ({"start_from.left": apart}, r"\['ann', 'bob'\]. Choose one, with start_from.left=PATH:"),
        ({"start_from.left": f"{apart}:anne"}, 'Did you mean "ann"'),
        ({"start_from.hero": shared, "start_from.rival": wider, **APART}, "fcnet_hiddens=.8."),
    ):
        with pytest.raises(ConfigError, match=cause):
            Trainer("PPO", settings, listen=LOCAL)
