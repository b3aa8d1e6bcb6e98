"""Self-play learns PettingZoo's games, with no setting but `self_play`."""

import json

import pytest

from bridge_server.checkpoints import read_checkpoint
from tests.server.games.small_games import HERE
from tests.support.processes import read_metrics, run

CLASSIC = "bridge-client pettingzoo classic/{} --num-envs 64"
LOCAL = ("--listen", "127.0.0.1:0")
ROUNDS = 15


def train(folder, sim, steps, *flags):
    flags += ("--algo", "PPO", "--stop-steps", steps, "--seed", 0, "--run-dir", folder, *LOCAL)
    run("bridge-server", "--set", "self_play=true", "--sim", sim, *flags, timeout_s=3600)
    return read_metrics(folder)[-1]


def play(sim, policies, opponent, episodes, *flags):
    flags += ("--opponent", opponent, "--episodes", episodes, "--json", *LOCAL)
    output = run("bridge-server", "evaluate", *policies, "--sim", sim, *flags, timeout_s=1800)
    return json.loads(output.splitlines()[-1])["policies"]


def test_tic_tac_toe(tmp_path, report):
    sim = CLASSIC.format("tictactoe_v3")
    steps = train(tmp_path, sim, 495_000)["env_steps"]
    (best,) = play(sim, [tmp_path / "checkpoints/best"], "random", 2000)
    losses = [seat["loss_rate"] for seat in best["seats"].values()]
    measured = f"{losses[0]:.1%} and {losses[1]:.1%}, after {steps:,} steps"
    report("self-play, tic-tac-toe: losses to random in each seat", measured, "under 1%")
    assert [seat["episodes"] for seat in best["seats"].values()] == [1000, 1000]
    assert steps <= 500_000
    assert max(losses) < 0.01


def test_connect_four(tmp_path, report):
    sim, steps = CLASSIC.format("connect_four_v3"), 600_000
    train(tmp_path, sim, steps // 4)
    quarter, best = tmp_path / "quarter.onnx", tmp_path / "checkpoints/best"
    run("bridge-server", "export", tmp_path, "-o", quarter)
    train(tmp_path, sim, steps, "--resume")
    (easy,) = play(sim, [best], "random", 400)
    # Two greedy policies would play the same two games again and again.
    (hard,) = play(sim, [best], quarter, 400, "--sample")
    report("self-play, connect four: wins against random", f"{easy['win_rate']:.1%}", "95%")
    report("self-play, connect four: against its first quarter", f"{hard['win_rate']:.1%}", "75%")
    assert easy["win_rate"] >= 0.95
    assert hard["win_rate"] >= 0.75


def test_rock_paper_scissors(tmp_path, report):
    sim = CLASSIC.format("rps_v2")
    train(tmp_path, sim, 100_000)
    policies = [tmp_path / "checkpoints" / name for name in ("best", "latest")]
    means = [
        policy["return_mean"] / ROUNDS
        for pure in ("Rock", "Paper", "Scissors")
        for policy in play(sim, policies, f"{HERE}:{pure}", 200, "--sample")
    ]
    measured = f"{min(means[::2]):.3f} for best, {min(means[1::2]):.3f} for latest"
    report("self-play, rock-paper-scissors: a round against a pure move", measured, "-0.15")
    assert min(means) >= -0.15


def test_runners_play_the_pool_too(tmp_path):
    sim = f"bridge-client pettingzoo {HERE}:Highest --num-envs 16"
    settings = "train_batch_size=512", "lr=0.005", "pool_interval=1000", "pool_size=3"
    line = train(tmp_path, sim, 10_000, "--runners", 2, "--set", *settings)
    pool, steps = read_checkpoint(tmp_path).content["pool"], line["steps"]
    assert len(pool) == 3
    assert min(line["elo"], pool[-1]["elo"]) > 1400
    # Against the first weights alone, it would win nearly always.
    assert line["draw_rate"] > 0.2
    assert steps["opponent"] == pytest.approx(steps["received"] / 4, rel=0.15)
    assert steps["received"] == steps["trained"] + steps["queued"] + steps["opponent"]
