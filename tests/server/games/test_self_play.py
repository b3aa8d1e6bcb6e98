"""Self-play with real clients: who acts, what is trained on, and what a checkpoint keeps."""

import json
import logging

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import BridgeError
from bridge_client.wire.declaration import Declaration, Role
from bridge_server import ConfigError, Trainer, load_policy
from bridge_server.checkpoints import read_checkpoint
from bridge_server.cli import main
from bridge_server.rllib.setup.binding import bind, map_policies
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.server.games.small_games import CARDS, HERE
from tests.support.harness import LOCAL, bench
from tests.support.processes import read_metrics

QUICK = {"self_play": True, "self_play_entropy": 0, "lr": 0.03, "train_batch_size": 64}
OFTEN = {"self_play": True, "pool_interval": 1, "pool_size": 3}


def pool_of(checkpoint):
    return [member["env_steps"] for member in checkpoint.content["pool"]]


def assert_accounted(steps):
    fates = (steps[fate] for fate in ("trained", "queued", "evaluation", "opponent"))
    assert steps["received"] == sum(fates) + sum(steps["dropped"].values())


@pytest.mark.parametrize(
    ("game", "team_of"),
    [("Doubles", {}), ("MixedDoubles", {"*_0": "home", "*_1": "away"}), ("Trio", {})],
)
def test_a_past_self_plays_as_it_did_and_is_not_trained_on(game, team_of):
    with bench("PPO", QUICK | {"team_of": team_of, "max_kl": None}, return_window=30) as run:
        run.adapter("pettingzoo", f"{HERE}:{game}", 16)
        for _ in range(14):
            line = run.trainer.train()
        episodes = run.trainer.algorithm.env_runner.sample(num_timesteps=200)
        later = run.trainer.status()
    # The pool holds only the first weights, which show any card.
    assert np.mean([action for own in episodes for action in own.get_actions()]) > CARDS - 1.1
    assert line["elo"] > 1400
    assert line["win_rate"] > 0.6
    assert line["win_rate"] + line["draw_rate"] + line["loss_rate"] == pytest.approx(1)
    steps = later["steps"]
    others = 2 / 3 if game == "Trio" else 1 / 2
    assert steps["opponent"] / steps["received"] == pytest.approx(others / 2, abs=0.05)
    assert steps["evaluation"] == 0
    assert_accounted(steps)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("PPO", {"model.use_lstm": True, "model.max_seq_len": 4, "normalize_observations": True}),
        ("APPO", {"frame_stack": 2}),
        ("DQN", {"evaluation_interval": 2, "evaluation_duration": 2}),
    ],
)
def test_the_pool_is_bounded_and_survives_a_resume(algo, settings, tmp_path):
    with bench(algo, OFTEN | settings, return_window=4) as run:
        run.adapter("pettingzoo", f"{HERE}:Nim", 4)
        line = run.train_until(lambda line: line["env_steps"] > 350)
        run.trainer.save(tmp_path)
        matchmaker = run.trainer.algorithm.env_runner.sampler.collector.matchmaker
    assert len(matchmaker.policies) <= 2 * 5
    assert_accounted(line["steps"])
    saved = read_checkpoint(tmp_path)
    first, _, newest = pool_of(saved)
    assert first == 0 < 200 < newest
    with bench(restore=tmp_path) as run:
        again = run.trainer.snapshot()
        assert run.trainer.status()["elo"] == line["elo"]
        run.adapter("pettingzoo", f"{HERE}:Nim", 4)
        run.train_until(lambda now: now["steps"]["opponent"] > line["steps"]["opponent"])
    assert again.content["pool"] == saved.content["pool"]
    np.testing.assert_equal(again.tensors["pool"], saved.tensors["pool"])
    assert load_policy(tmp_path).act({"first": 4})["first"] in (0, 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weights_that_a_rollback_undoes_never_join_the_pool():
    once = {"num_epochs": 1, "minibatch_size": None, "vf_clip_param": np.inf}
    with bench("PPO", OFTEN | once | {"train_batch_size": 64}, return_window=2) as run:
        run.adapter("pettingzoo", f"{HERE}:Nim", 4)
        run.trainer.train()
        run.trainer.reset_config({"lr": 1e30})
        run.trainer.train()
        run.trainer.reset_config({"lr": 0})
        for _ in range(2):
            assert run.trainer.train()["rollbacks"] == 1
        saved = run.trainer.snapshot()
    assert len(pool_of(saved)) == 3
    weights = [own for name, own in saved.tensors["pool"].items() if "/weights/" in name]
    assert max(np.abs(own).max() for own in weights) < 1e20


def run_on(game, run_dir, *settings):
    words = ["--sim", f"bridge-client pettingzoo {HERE}:{game} --num-envs 32", "--seed", "0"]
    words += [
        "--algo",
        "PPO",
        "--listen",
        LOCAL,
        "--run-dir",
        str(run_dir),
        "--stop-steps",
        "3000",
        "--set",
    ]
    assert main([*words, "train_batch_size=256", "minibatch_size=64", "lr=0.005", *settings]) == 0
    return json.loads((run_dir / "checkpoints/best/score.json").read_text())


def test_best_follows_strength(tmp_path, capsys):
    score = run_on("Nim", tmp_path / "self", "self_play=true")
    assert score["metric"] == "elo"
    assert 1250 < score["value"] <= max(line["elo"] for line in read_metrics(tmp_path / "self"))
    best = load_policy(tmp_path / "self/checkpoints/best")
    assert [best.act({"first": sticks})["first"] for sticks in (4, 2)] == [0, 1]
    output = capsys.readouterr().out
    assert "The teams of self-play: first, second." in output
    assert "against past selves: won" in output

    frozen = f"start_from.second={tmp_path / 'self'}", "policies_to_train=[first]"
    score = run_on("Nim", tmp_path / "frozen", *frozen)
    assert (score["metric"], score["value"] > 0.5) == ("policies.first.return_mean", True)


@pytest.mark.parametrize(
    ("game", "settings", "warning"),
    [
        (f"{HERE}:Highest", {}, "self_play=true"),
        (f"{HERE}:MixedDoubles", {"self_play": True, "team_of.*": "all"}, "only one team"),
        ("sims.two_step:parallel_env", {"self_play": True}, "agent_0 and agent_1 always get"),
        (f"{HERE}:Highest", {"self_play": True}, None),
        ("sims.two_step:parallel_env", {}, None),
    ],
)
def test_a_run_says_once_what_its_returns_show(game, settings, warning, caplog):
    with bench("PPO", {"train_batch_size": 128, **settings}) as run:
        run.adapter("pettingzoo", game, 16)
        for _ in range(3):
            run.trainer.train()
    said = [own.getMessage() for own in caplog.records if own.levelno >= logging.WARNING]
    assert [warning in text for text in said if "self_play" in text] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("actions", "settings", "bonus"),
    [
        (spaces.Discrete(2), {}, 0.2),
        (spaces.Discrete(2), {"entropy_coeff": 0.01}, 0.01),
        (spaces.Dict(fire=spaces.Discrete(2), aim=spaces.Box(-1, 1)), {}, 0),
    ],
)
def test_only_choices_get_the_entropy_bonus(actions, settings, bonus):
    builder = ConfigBuilder("PPO", {"self_play": True, **settings})
    declaration = Declaration({"player": Role(spaces.Discrete(2), actions)}, multi_agent=True)
    assert bind(builder, map_policies(builder, declaration)).entropy_coeff == bonus


def test_what_cannot_play_itself_is_refused():
    with pytest.raises(ConfigError, match=r"self_play: SAC cannot\. Use one of PPO, APPO, DQN"):
        Trainer("SAC", {"self_play": True}, listen=LOCAL)

    def train(words, options):
        with bench("PPO", {"self_play": True}) as run:
            run.adapter(*words, **options)
            run.trainer.train()

    for words, options, cause in (
        (("gym", "CartPole-v1"), {}, "has one agent"),
        (("pettingzoo", f"{HERE}:Highest"), {"inference_mode": "local"}, "--inference-mode remote"),
    ):
        with pytest.raises(BridgeError, match=cause):
            train(words, options)
