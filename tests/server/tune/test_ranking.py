"""The ranking of trials, fed with results as Tune delivers them."""

import contextlib
import json
import math

import pytest

from bridge_client.errors import BridgeError
from bridge_server.config.run_config import RunConfig
from bridge_server.run.run_directory import RunDirectory
from bridge_server.run.terminal import Terminal
from bridge_server.tune.ranking import Ranking
from bridge_server.tune.section import TuneSection


@pytest.fixture
def make_ranking(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(count, **section):
            directory = RunDirectory(tmp_path, algo="tune", resume=False)
            stack.callback(directory.close)
            terminal, options = stack.enter_context(Terminal()), RunConfig().options
            trials = [{"lr": number} for number in range(count)]
            ranking = Ranking(trials, ["lr"], TuneSection(**section), options, directory, terminal)
            stack.callback(ranking.close)
            for number, settings in enumerate(trials):
                ranking.started(number, settings, None)
            return ranking

        yield make


def advance(ranking, number, score, steps=100, episodes=100, save=True):
    checkpoint = ranking.trials_directory / f"trial-{number}" / f"checkpoint_{steps}"
    checkpoint.mkdir(parents=True)
    ranking.result(number, {"score": score, "env_steps": steps, "episodes": episodes})
    if save:
        ranking.saved(number, checkpoint)
    return checkpoint


@pytest.mark.parametrize(("mode", "order"), [("max", [2, 1, 0, 3, 4]), ("min", [0, 2, 1, 3, 4])])
def test_trials_rank_by_their_saved_score_then_by_fewer_steps(make_ranking, tmp_path, mode, order):
    ranking = make_ranking(5, mode=mode)
    checkpoints = [
        advance(ranking, 0, 1.0),
        advance(ranking, 1, 5.0, steps=200),
        advance(ranking, 2, 5.0),
        advance(ranking, 3, 99.0),
        advance(ranking, 4, math.nan),
    ]
    advance(ranking, 0, 50.0, steps=300, save=False)
    ranking.failed(3, "It diverged.")
    rows = json.loads((tmp_path / "trials.json").read_text())
    assert [row["trial"] for row in rows] == [f"trial-{number}" for number in order]
    assert (tmp_path / "checkpoints" / "best").resolve() == checkpoints[order[0]]


def test_no_trial_is_best_by_a_metric_that_none_has(make_ranking, tmp_path, capsys):
    ranking = make_ranking(1, metric="stats.episode")
    advance(ranking, 0, math.nan)
    assert not ranking.summarize()
    assert "No result has stats.episode yet." in capsys.readouterr().out
    assert not (tmp_path / "checkpoints").exists()


def test_a_turn_with_few_episodes_is_pointed_out(make_ranking, capsys):
    ranking = make_ranking(2, scheduler="pbt")
    advance(ranking, 0, 1.0, episodes=60)
    advance(ranking, 1, 2.0, episodes=300)
    ranking.started(0, {"lr": 7}, donor=1)
    assert "trial-0 copies trial-1, with lr=7\n" in (printed := capsys.readouterr().out)
    assert "ended only" not in printed
    advance(ranking, 0, 2.0, steps=200, episodes=303)
    ranking.started(0, {"lr": 7}, donor=0)
    assert "ended only 3 episodes in its turn" in capsys.readouterr().out


def test_a_search_gives_up_when_its_first_trials_all_fail(make_ranking):
    ranking = make_ranking(9)
    for number in range(3):
        ranking.check_early_failures()
        ranking.failed(number, "The simulator crashed.")
    with pytest.raises(BridgeError, match="first 3 trials failed"):
        ranking.check_early_failures()
