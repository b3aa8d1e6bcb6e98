"""The `tune:` section, from its text to checked trials. No Ray is started."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge_server.config import run_config
from bridge_server.errors import ConfigError
from bridge_server.tune.plan import Plan
from bridge_server.tune.search_space import Dimension
from bridge_server.tune.section import read_section
from tests.support.processes import ROOT

HEAD = "algo: PPO\nseed: 1\nstop_steps: 1000\ntune:\n"
PBT = "  scheduler: pbt\n  samples: 2\n  mutations:\n"


def read(path):
    config = run_config.read(path, 2**20, ["tune"])
    section = read_section(config)
    return section, Plan(config, section)


@pytest.fixture
def planned(tmp_path):
    def plan(text, head=HEAD):
        (tmp_path / "search.yaml").write_text(head + text)
        return read(tmp_path / "search.yaml")

    return plan


def test_each_grid_point_is_repeated_with_fresh_draws_that_follow_the_seed(planned):
    text = """\
  samples: 2
  search:
    seed: [3, 4]
    model:
      fcnet_hiddens: {grid: [[8], [8, 8]]}
    lr: {loguniform: [1e-5, 1e-2]}
    num_sgd_iter: {integer: [1, 3]}
    options.wind: {choice: [none, strong]}
settings:
  num_epochs: 9
  gamma: 0.5
"""
    trials = planned(text)[1].trials
    points = [(trial["seed"], trial["model.fcnet_hiddens"]) for trial in trials]
    assert points == [(3, [8]), (3, [8, 8]), (4, [8]), (4, [8, 8])] * 2
    assert len({trial["lr"] for trial in trials}) == 8
    for trial in trials:
        assert 1e-5 <= trial["lr"] <= 1e-2
        assert trial["num_sgd_iter"] in (1, 2, 3)
        assert trial["options.wind"] in ("none", "strong")
        assert trial["gamma"] == 0.5
        assert "num_epochs" not in trial
    assert planned(text)[1].trials == trials


def test_a_drawn_minibatch_is_cut_to_its_batch_at_the_start_and_in_mutations(planned):
    _, plan = planned(PBT + "    sgd_minibatch_size: [512]\n    train_batch_size: [100, 200]\n")
    for trial in [*plan.trials, *map(plan.mutate, plan.trials * 5)]:
        assert trial["sgd_minibatch_size"] == trial["train_batch_size"]


def test_the_examples_make_their_trials():
    section, plan = read(ROOT / "sims" / "two_step_mixers.yaml")
    assert [trial["mixer"] for trial in plan.trials] == [None, "vdn", "qmix"]
    assert section.metric == "evaluation.episode_return_mean"
    section, plan = read(ROOT / "sims" / "cartpole_pbt.yaml")
    assert (len(plan.trials), len(plan.varied), section.metric) == (4, 6, "episode_return_mean")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("  serach: {lr: [1]}", 5, 'Did you mean "search"'),
        ("  hyperparam_mutations: {lr: [1]}", 5, 'Did you mean "mutations"'),
        ("  lr: [1, 2]", 5, "go under `search:`"),
        ("  samples: 2", 4, "nothing to search"),
        ("  samples: 0", 5, "samples: expected a whole number of 1 or more"),
        ("  scheduler: ahsa", 5, 'Did you mean "asha"'),
        ("  metric: episode_reward_mean", 5, 'Did you mean "episode_return_mean"'),
        ("  search: {lr: [1]}\n  metric: evaluation/episode_return_mean", 6, "evaluation_interval"),
        ("  search: {lr: [1]}\n  concurrency: 2", 6, "one trial at a time"),
        ("  search: {lr: [1]}\n  samples: 10001", 4, "10,001 trials"),
        ("  search: {lr: [1]}\n  scheduler: asha", 6, "there is one"),
        ("  search: {lr: [1, 2]}\n  scheduler: asha\n  grace_steps: 1000", 7, "fewer than"),
        ("  search: {lr: [1, 2]}\n  scheduler: pbt", 6, "needs `mutations:`"),
        ("  mutations: {lr: [1, 2]}", 5, "needs `scheduler: pbt`"),
        ("  search: [lr]", 5, "expected indented lines"),
        ("  search:\n    lr: 0.1", 6, "Fixed values go under `settings:`"),
        ("  search:\n    lr: {log_uniform: [1, 2]}", 6, 'Did you mean "loguniform"'),
        ("  search:\n    lr: {grid: []}", 6, "expected a list with values"),
        ("  search:\n    lr: {uniform: [2, 1]}", 6, "the lower first"),
        ("  search:\n    lr: {loguniform: [0, 1]}", 6, "above 0"),
        ("  search:\n    lr: [1]\n    LR: [2]", 7, "a second time"),
        ("  search:\n    sim: [a, b]", 6, "not a setting"),
        ("  search:\n    seed: [1, -1]", 6, "seed: expected a whole number"),
        ("  search:\n    algo: [PPO, APO]", 6, 'Did you mean "APPO"'),
        ("  search:\n    algo: [PPO, DQN]\n    clip_param: [0.1]", 7, "another algorithm"),
        ("  search:\n    lr: [1]\n    gama: [0.9]", 7, 'Did you mean "gamma"'),
        ("  search:\n    lambda: {uniform: [0.5, 1.0001]}", 6, "from 0 to 1, got 1.0001"),
        ("  search:\n    lr: {choice: [1, 2, 3, 4, fast]}", 6, "got 'fast'"),
        ("  search:\n    num_epochs: {uniform: [1, 9]}", 6, "Use `integer:`"),
        ("  search: {lr: [1]}\nsettings:\n  minibatch_size: 9999", 7, "more than train_batch"),
        (PBT + "    gamma: [0.5, 2]\nsettings:\n  gamma: 0.9", 8, "from 0 to 1, got 2"),
        (PBT + "    model.fcnet_hiddens: [[8], [9]]", 8, "cannot change while a trial runs"),
    ],
)
def test_a_mistake_is_named_with_its_line(planned, text, line, words):
    with pytest.raises(ConfigError) as caught:
        planned(text)
    assert f"search.yaml, line {line}: " in str(caught.value)
    assert words in str(caught.value)


def test_trials_must_have_an_end(planned):
    with pytest.raises(ConfigError, match="would never end"):
        planned("  search: {lr: [1]}", "algo: PPO\ntune:\n")


@given(
    st.sampled_from(
        [
            Dimension("uniform", (0, 1)),
            Dimension("uniform", (-3.0, -2.99999)),
            Dimension("loguniform", (1.23456e-7, 0.9)),
            Dimension("integer", (1, 3)),
        ]
    ),
    st.integers(0, 1000),
)
def test_mutations_move_and_stay_within_their_range(dimension, seed):
    rng = random.Random(seed)
    values = [dimension.draw(rng)]
    for _ in range(60):
        values.append(dimension.mutate(values[-1], rng))
    assert dimension.values[0] <= min(values) < max(values) <= dimension.values[1]
    assert {type(value) for value in values} == {int if dimension.kind == "integer" else float}
