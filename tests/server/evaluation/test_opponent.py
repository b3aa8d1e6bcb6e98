"""`evaluate --opponent`: who sits where, and how the games are counted."""

import csv
import json

import pytest

from bridge_server import ConfigError
from bridge_server.cli import main
from tests.server.games.small_games import HERE, NimMaster
from tests.support.evaluations import adapter, evaluate_on, gym, holding

LOW, HIGH = holding(0), holding(3)


def game(name, copies=3):
    return adapter("pettingzoo", f"{HERE}:{name}", "--num-envs", copies)


def test_a_policy_takes_each_seat_equally_often(tmp_path):
    result = evaluate_on(game("Nim"), NimMaster, opponent=NimMaster, episodes=20, output=tmp_path)
    (policy,) = result["policies"]
    first, second = policy["seats"]["first"], policy["seats"]["second"]
    assert (first["episodes"], first["win_rate"], first["return_mean"]) == (10, 1, 1)
    assert (second["episodes"], second["loss_rate"], second["return_mean"]) == (10, 1, -1)
    assert first["win_ci95"] == pytest.approx([0.722, 1], abs=1e-3)
    assert (policy["win_rate"], policy["draw_rate"], policy["return_mean"]) == (0.5, 0, 0)
    assert "one game played again" in result["notes"][-1]
    with (tmp_path / "episodes.csv").open() as file:
        rows = {(row["seat"], row["result"], row["return"]) for row in csv.DictReader(file)}
    assert rows == {("first", "win", "1.0"), ("second", "loss", "-1.0")}
    assert "won 10, drew 0 and lost 10" in (tmp_path / "report.html").read_text()


def test_policies_are_compared_against_one_opponent_whatever_the_copies():
    policies = {"random": "random", "master": NimMaster}
    one, many = (
        evaluate_on(game("Nim", copies), policies, opponent="random", episodes=60)
        for copies in (1, 7)
    )
    assert one == many
    assert one["opponent"] == "random"
    assert one["policies"][1]["seats"]["first"]["win_rate"] == 1
    assert 0 < one["policies"][1]["seats"]["second"]["win_rate"] < 1
    assert one["differences"][0]["ci95"][0] > 0
    assert not any("played again" in note for note in one["notes"])


@pytest.mark.parametrize(
    ("name", "team_of", "seats", "total"),
    [
        ("Highest", None, ["left_0", "left_1"], 2),
        ("Doubles", None, ["blue", "red"], 2),
        ("MixedDoubles", {"*_0": "home", "*_1": "away"}, ["away", "home"], 2),
        ("Trio", None, ["seat_0", "seat_1", "seat_2"], 8 / 3),
    ],
)
def test_the_policy_plays_one_whole_team(name, team_of, seats, total):
    result = evaluate_on(game(name), [HIGH, LOW], opponent=LOW, team_of=team_of, episodes=6)
    high, low = result["policies"]
    episodes = {seat: own["episodes"] for seat, own in high["seats"].items()}
    assert episodes == dict.fromkeys(seats, 6 // len(seats))
    assert (high["win_rate"], high["return_mean"]) == (1, pytest.approx(total))
    assert low["draw_rate"] == 1


@pytest.mark.parametrize(
    ("simulator", "team_of", "cause"),
    [
        (gym("Uneven"), None, "only one agent"),
        (game("Doubles"), {"*": "all"}, r"only all \(blue_0, blue_1, red_0, red_1\)"),
        (game("Doubles"), {"red": "a", "bleu": "b"}, 'matches the agent "blue_0"'),
    ],
)
def test_what_is_no_game_is_refused(simulator, team_of, cause):
    with pytest.raises(ConfigError, match=cause):
        evaluate_on(simulator, "random", opponent="random", team_of=team_of, episodes=2)


def test_the_command(capsys):
    sim = f"bridge-client pettingzoo {HERE}:MixedDoubles"
    words = ["--opponent", "random", "--set", "team_of.*_0=1", "team_of.*_1=2", "--episodes", "4"]
    words += ["--sim", sim, "--listen", "127.0.0.1:0", "--json"]
    assert main(["evaluate", "random", *words]) == 0
    output = capsys.readouterr().out
    assert "Against random, random won" in output
    assert list(json.loads(output.splitlines()[-1])["policies"][0]["seats"]) == ["1", "2"]
