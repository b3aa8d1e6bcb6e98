"""`checkpoints/best` holds the weights that earned the best score."""

import json
import logging

import pytest

from bridge_server import Trainer, TrainingDiverged, load_policy
from bridge_server.checkpoints import Checkpoint, Score, read_checkpoint
from bridge_server.cli import main
from bridge_server.run.best import Best, Contest
from bridge_server.sampling.metrics import Outcome, summarize
from tests.support.processes import read_metrics, run

SIM = "bridge-client gym tests.server.run.guessing:Guess --num-envs 32"
WINDOW = 4


def arguments(run_dir):
    small = ["--set", "train_batch_size=256", "minibatch_size=64"]
    place = ["--listen", "127.0.0.1:0", "--run-dir", str(run_dir), "--sim", SIM]
    return ["--algo", "PPO", "--seed", "0", *place, *small]


def train(run_dir, *words):
    run("bridge-server", *arguments(run_dir), *words)


def guesses(checkpoint):
    policy = load_policy(checkpoint)
    return [policy.act([-1.0]), policy.act([1.0])]


def score_of(run_dir):
    return Score(**json.loads((run_dir / "checkpoints/best/score.json").read_text()))


def iteration_of(checkpoint):
    return read_checkpoint(checkpoint, ()).content["counters"]["iteration"]


def test_best_is_what_played_at_the_stop_and_follows_a_resume_with_other_options(tmp_path):
    best = tmp_path / "checkpoints/best"
    train(tmp_path, "--stop-return", 9.5, "--set", "options.pay=10")
    last = read_metrics(tmp_path)[-1]
    assert score_of(tmp_path).value == pytest.approx(last["episode_return_mean"])
    # The last line's episodes were played before its update.
    assert iteration_of(best) == iteration_of(tmp_path / "checkpoints/latest") - 1
    assert guesses(best) == [0, 1]

    flipped = ["--set", "options.pay=5", "options.flip=1"]
    train(tmp_path, "--resume", "--stop-return", 99, "--stop-steps", 12_000, *flipped)
    assert guesses(best) == [1, 0]
    assert score_of(tmp_path).value <= 5


def test_best_plays_the_last_stage_of_a_curriculum(tmp_path):
    stage = "curriculum=[{at_return: 9, options: {pay: 5, flip: 1}}]"
    train(tmp_path, "--stop-steps", 12_000, "--set", "options.pay=10", stage)
    assert guesses(tmp_path / "checkpoints/best") == [1, 0]


def test_another_metric_decides_and_a_history_is_kept(tmp_path):
    keeping = ["--best-by", "stats.missed", "--keep-checkpoints", 4, "--checkpoint-seconds", 0]
    train(tmp_path, "--stop-steps", 8 * 256, *keeping)
    missed = {line["iteration"] - 1: line["stats"]["missed"] for line in read_metrics(tmp_path)[1:]}
    assert iteration_of(tmp_path / "checkpoints/best") == max(missed, key=missed.get) < 4
    history = tmp_path.glob("checkpoints/[0-9]*[0-9]-iteration-*")
    assert sorted(map(iteration_of, history)) == [5, 6, 7, 8]


def test_evaluations_decide_where_the_run_has_them(tmp_path):
    train(tmp_path, "--stop-steps", 7 * 256, "--set", "evaluation_interval=2")
    last = [line for line in read_metrics(tmp_path) if line["iteration"] % 2 == 0][-1]
    assert score_of(tmp_path) == Score(1.0, "evaluation.episode_return_mean")
    assert iteration_of(tmp_path / "checkpoints/best") == last["iteration"]


def test_a_metric_that_no_run_has_is_refused(capsys):
    assert main(["--algo", "PPO", "--best-by", "success"]) == 2
    assert "stats.NAME" in capsys.readouterr().err


def play(contest, *iterations, options=None, under_way=0, history=None, line=None):
    """Enters each iteration's returns. Returns how many updates the best weights have had."""
    history = [] if history is None else history
    for returns in iterations:
        history.append([Outcome(value, 1, {"success": 1.0}) for value in returns])
        outcomes = [outcome for own in history for outcome in own]
        counters = {"iteration": len(history), "episodes": len(outcomes)}
        counters["latest_episodes"] = [outcome._asdict() for outcome in outcomes[-WINDOW:]]
        content = {"counters": counters, "settings": options or {}, "return_window": WINDOW}
        contest.enter(
            summarize(outcomes[-WINDOW:]) | (line or {}), Checkpoint(content, {}), under_way
        )
    return contest.best and contest.best.checkpoint.content["counters"]["iteration"]


@pytest.mark.parametrize(
    ("iterations", "best"),
    [
        pytest.param([[], [-1], [-9, -9]], None, id="no full window"),
        pytest.param([[], [-1], [-9] * 4, [-5] * 4, [-7] * 4], 3, id="one short first episode"),
        pytest.param([[0] * 4] * 5, 4, id="a tie"),
        pytest.param([[0] * 4, [0] * 4, [9, 9], [2]], 2, id="a collapse under a rising window"),
        pytest.param([[0] * 4, [5] * 4, [], []], 1, id="no episode of its own"),
    ],
)
def test_who_competes(iterations, best):
    assert play(Contest("episode_return_mean", None, None), *iterations) == best


def test_episodes_that_began_under_the_former_options_do_not_count():
    contest, history = Contest("episode_return_mean", None, None), []
    assert play(contest, [9] * 4, [9] * 4, history=history) == 1
    harder = {"options": {"options.level": 2}, "history": history, "under_way": 2}
    assert play(contest, [9] * 4, [9, 9, 1, 1], **harder) == 1
    assert play(contest, [1, 1], **harder) == 4
    assert contest.best.score == Score(1, contest=1)


def test_a_resumed_run_must_beat_its_best():
    earlier, history = Contest("episode_return_mean", None, None), []
    play(earlier, [5] * 4, [5] * 4, history=history)
    resumed = earlier.best.checkpoint
    contest = Contest("episode_return_mean", Best(resumed, Score(5)), resumed)
    assert (play(contest, [4] * 4, history=history), contest.unsaved) == (1, False)
    assert (play(contest, [6] * 4, history=history), contest.unsaved) == (3, True)


def test_only_a_fresh_and_whole_evaluation_can_beat_a_stored_best():
    def enter(episodes, value, **more):
        figures = {"episodes": episodes, **summarize([Outcome(value, 1, {})]), **more}
        play(contest, [99] * 4, options=settings, line={"evaluation": figures if episodes else {}})
        return contest.best.score

    settings = {"evaluation_interval": 1, "evaluation_duration": 2}
    stored = Checkpoint({"settings": settings, "counters": {"iteration": 0}}, {})
    contest = Contest("episode_return_mean", Best(stored, Score(5)), None)
    assert enter(0, 9) == enter(1, 9) == enter(2, 9, env_steps=2) == enter(2, 4) == Score(5)
    assert enter(2, 6) == Score(6, "evaluation.episode_return_mean")


def test_a_window_that_a_resume_has_widened_must_fill_first():
    counters = {"episodes": 100, "latest_episodes": [Outcome(9, 1, {})._asdict()] * 3}
    content = {"settings": {}, "counters": counters, "return_window": WINDOW}
    resumed = Checkpoint(content | {"counters": {"episodes": 98}}, {})
    contest = Contest("episode_return_mean", Best(resumed, Score(5)), resumed)
    contest.enter(summarize([Outcome(9, 1, {})]), Checkpoint(content, {}), 0)
    assert contest.best.score == Score(5)


@pytest.mark.own_process
def test_a_run_that_diverges_still_leaves_its_best(tmp_path, monkeypatch):
    def diverging(trainer):
        if trainer.status()["iteration"] == 4:
            raise TrainingDiverged("Injected.")
        return real(trainer)

    real = Trainer.train
    monkeypatch.setattr(Trainer, "train", diverging)
    assert main(arguments(tmp_path)) == 1
    assert iteration_of(tmp_path / "checkpoints/latest") == 1
    assert iteration_of(tmp_path / "checkpoints/best") == 3


def test_a_misspelt_statistic_is_named_once(caplog):
    with caplog.at_level(logging.WARNING):
        assert play(Contest("stats.sucess", None, None), *[[1] * 4] * 3) is None
    (message,) = caplog.messages
    assert "stats.sucess" in message
    assert "stats.success" in message
