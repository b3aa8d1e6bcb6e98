"""`evaluate` on real clients: which episodes it plays, and what it concludes."""

import contextlib
import itertools

import numpy as np
import pytest
from gymnasium import spaces

import bridge_client
from bridge_client import BridgeError, InvalidData
from bridge_server import ConfigError, SimulatorFailed, evaluate, load_policy
from bridge_server.evaluation.seeds import FIRST_SEED
from bridge_server.rllib.export.exporter import export_checkpoint
from tests.support.evaluations import (
    HERE,
    Lottery,
    Uneven,
    adapter,
    evaluate_on,
    gym,
    holding,
    length_of,
)
from tests.support.harness import bench, play_env, spaces_of
from tests.support.policies import FIXTURES, path_of
from tests.support.policies import spaces_of as spaces_of_file

STILL, PUSH = holding([0.0]), holding([0.02])
SIGNALS = {"observation_signals": ["draw"], "action_signals": ["push"], "period_s": 0.1}


def looping(env, episodes=None, log=None, train=True, **declaration):
    def play(address):
        with bridge_client.connect(address, **spaces_of(env), **declaration) as client:
            play_env(client, env, episodes, log, train)

    return play


def in_lockstep(address):
    """Four copies of Uneven, which no step moves unless all have an episode."""
    envs = [Uneven() for _ in range(4)]
    with bridge_client.connect(address, **spaces_of(Uneven)) as client:
        episodes, seen, rewards = [None] * 4, [None] * 4, [0.0] * 4
        while True:
            for k in [k for k in range(4) if episodes[k] is None]:
                episodes[k] = client.start_episode()
                seen[k], _ = envs[k].reset(seed=episodes[k].seed)
            for k, action in enumerate(client.act(episodes, seen, rewards)):
                seen[k], rewards[k], over, *_ = envs[k].step(action)
                if over:
                    episodes[k].end(seen[k], rewards[k], terminated=True)
                    episodes[k] = None


def returns_of(result, name):
    return [row["return"] for row in result["episodes"] if row["policy"] == name]


@pytest.mark.parametrize(
    "simulators",
    [gym("Uneven"), gym("Uneven", 64), [gym("Uneven", 3), gym("Uneven", 2)], in_lockstep],
    ids=["one", "more copies than episodes", "two clients", "lockstep"],
)
def test_it_plays_exactly_the_seeds_asked_for_however_many_run_at_once(simulators):
    result = evaluate_on(simulators, {"a": "random", "b": holding(1)}, episodes=11)
    seeds = range(FIRST_SEED, FIRST_SEED + 11)
    expected = [
        {"policy": name, "seed": seed, "return": length_of(seed), "length": length_of(seed)}
        for name in "ab"
        for seed in seeds
    ]
    assert result["episodes"] == expected
    assert result["policies"][1]["return_mean"] == pytest.approx(np.mean([*map(length_of, seeds)]))


def test_a_simulator_is_asked_for_no_other_episode_and_may_mark_them_as_evaluations():
    log = []
    evaluate_on(looping(Lottery(), log=log, train=False), [STILL, PUSH], episodes=6)
    assert len(log) == 12


def test_objects_of_one_name_can_be_told_apart():
    result = evaluate_on(gym("Lottery"), ["random", STILL, PUSH], episodes=1)
    assert [row["policy"] for row in result["episodes"]] == ["random", "Hold 2", "Hold 3"]


def test_a_paired_difference_of_a_fiftieth_of_the_spread_is_found():
    result = evaluate_on(gym("Lottery", 16), {"still": STILL, "push": PUSH, "same": STILL})
    push, same = result["differences"]
    assert (push["policy"], push["baseline"], push["paired"]) == ("push", "still", True)
    assert 0 < push["ci95"][0] < 0.02 < push["ci95"][1] < 0.04
    assert (push["beyond_chance"], same["beyond_chance"]) == (True, False)
    still = result["policies"][0]
    assert still["return_ci95"][1] - still["return_ci95"][0] > 0.3
    assert still["stats_ci95"]["won"][0] < 0.5 < still["stats_ci95"]["won"][1]
    assert result["notes"] == []


@pytest.mark.parametrize(
    ("name", "paired"), [("Unseeded", False), ("BlindUnseeded", False), ("Blind", True)]
)
def test_a_simulator_that_ignores_seeds_gets_unpaired_intervals(name, paired):
    result = evaluate_on(gym(name, 4), [STILL, PUSH], episodes=30)
    (difference,) = result["differences"]
    assert difference["paired"] == paired
    assert (np.ptp(difference["ci95"]) < 0.1) == paired
    assert any("ignores seeds" in note for note in result["notes"]) != paired
    assert len(result["episodes"]) == 60


@pytest.mark.parametrize("policies", [[STILL], [STILL, PUSH]], ids=["one", "two"])
def test_copies_that_all_seed_themselves_alike_are_noticed(policies):
    (note,) = evaluate_on(gym("SelfSeeded", 4), policies, episodes=12)["notes"]
    assert "ignores seeds" in note


def test_a_controllers_own_randomness_is_not_blamed_on_the_simulator():
    class Restless(STILL):
        draws = np.random.default_rng(0)

        def act(self, observation):
            return self.draws.uniform(-1, 1, 1)

    assert evaluate_on(gym("Blind"), [Restless, STILL], episodes=5)["differences"][0]["paired"]


def test_random_repeats_by_seed_and_one_episode_can_be_played_again():
    many = evaluate_on(gym("Lottery", 5), "random", episodes=8, seed=3)["episodes"]
    assert evaluate_on(gym("Lottery"), "random", episodes=8, seed=3)["episodes"] == many
    again = evaluate_on(gym("Lottery"), "random", episodes=1, seed=many[5]["seed"])
    assert again["episodes"] == [many[5]]
    assert again["policies"][0]["return_ci95"] is None


def test_random_does_not_draw_the_simulators_own_numbers():
    class Guess(Uneven):
        action_space = spaces.Discrete(1000)

        def reset(self, *, seed=None, options=None):
            self.secret = np.random.default_rng(seed).integers(1000)
            return np.zeros(1, np.float32), {}

        def step(self, action):
            return np.zeros(1, np.float32), float(action == self.secret), True, False, {}

    assert evaluate_on(looping(Guess()), "random", episodes=20)["policies"][0]["return_mean"] < 0.2


def test_each_episode_under_way_has_its_own_controller_which_is_reset_first():
    class Countdown(holding(0)):
        def reset(self):
            self.expected = None

        def act(self, observation):
            assert self.expected in (None, observation[0])
            self.expected = observation[0] - 1
            return 0

    assert len(evaluate_on(gym("Uneven", 4), Countdown, episodes=12)["episodes"]) == 12


def breaking(times):
    """It leaves in the middle of the first seed's episode, and then comes back."""

    def play(address):
        for _ in range(times):
            with bridge_client.connect(address, **spaces_of(Uneven)) as client:
                client.start_episode().act([40])
        with contextlib.suppress(BridgeError):
            looping(Uneven(), timeout_s=0)(address)

    return play


def test_an_episode_that_breaks_off_is_played_again_and_never_left_out():
    result = evaluate_on(breaking(2), "random", episodes=3)
    assert returns_of(result, "random") == [length_of(FIRST_SEED + k) for k in range(3)]
    assert "played again: 2" in result["notes"][0]
    with pytest.raises(SimulatorFailed, match=f"random on seed {FIRST_SEED} broke off 5 times"):
        evaluate_on(breaking(5), "random", episodes=3)


def masked(address):
    with bridge_client.connect(address, **spaces_of_file("impala")) as client:
        for legal in itertools.cycle(range(4)):
            episode = client.start_episode()
            action = episode.act([0, 0, 0], mask=np.arange(4) == legal)
            episode.end([0, 0, 0], 5.0 * (action == legal + 1), terminated=True)


def test_masks_hold_for_every_kind_of_policy():
    policies = ["random", path_of("impala"), FIXTURES / "format_1/impala"]
    result = evaluate_on(masked, policies, episodes=7, sample=True)
    assert [own["return_mean"] for own in result["policies"]] == [5] * 3
    with pytest.raises(BridgeError, match=r"Hold, on seed \d+: action: the mask forbids 1"):
        evaluate_on(masked, holding(1), episodes=3)


def test_each_agent_has_a_controller_and_the_return_is_the_teams():
    play = adapter("pettingzoo", "sims.two_step:parallel_env", "--num-envs", 3)
    result = evaluate_on(play, {"safe": holding(0), "bold": holding(1)}, episodes=4)
    assert [own["return_mean"] for own in result["policies"]] == [7, 8]


def test_a_flag_that_was_never_set_has_the_interval_of_a_rate():
    result = evaluate_on(gym("Lottery", 4), STILL, episodes=20, options={"bonus": -50})
    (policy,) = result["policies"]
    assert policy["stats_ci95"]["won"] == pytest.approx([0, 0.161], abs=1e-3)
    assert policy["length_ci95"] == [1, 1]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two checkpoints with a memory, under the options bonus=10 and bonus=20, and an export."""
    folder = tmp_path_factory.mktemp("runs")
    settings = {"options.bonus": 10, "model.use_lstm": True, "model.max_seq_len": 2}
    with bench("PPO", settings | {"model.lstm_cell_size": 4}) as run:
        run.start(play_env, Lottery(), **spaces_of(Lottery), **SIGNALS)
        run.trainer.train()
        run.trainer.save(folder / "ten")
        run.trainer.reset_config({"options.bonus": 20})
        run.trainer.save(folder / "twenty")
    (folder / "ten.onnx").write_bytes(export_checkpoint(folder / "ten"))
    return folder


def test_a_checkpoint_and_its_export_play_as_by_hand_and_all_get_the_runs_options(runs):
    policies = {"still": STILL, "saved": runs / "ten", "file": str(runs / "ten.onnx")}
    result = evaluate_on(gym("Lottery", 3), policies, episodes=5)
    env, policy, expected = Lottery(), load_policy(runs / "ten"), []
    for seed in range(FIRST_SEED, FIRST_SEED + 5):
        policy.reset()
        expected.append(env.step(policy.act(env.reset(seed=seed, options={"bonus": 10})[0]))[1])
    assert returns_of(result, "saved") == expected
    assert returns_of(result, "file") == pytest.approx(expected, abs=1e-5)
    assert min(returns_of(result, "still")) > 5
    assert result["options"] == {"bonus": 10}


@pytest.mark.parametrize("name", ["ten", "ten.onnx"])
def test_sampled_actions_repeat_by_seed(runs, name):
    def play(copies, sample):
        result = evaluate_on(gym("Lottery", copies), {"p": runs / name}, episodes=4, sample=sample)
        return returns_of(result, "p")

    assert play(1, True) == play(3, True) != play(1, False)


def test_runs_with_different_options_are_compared_only_on_a_chosen_task(runs):
    both = [runs / "ten", runs / "twenty"]
    with pytest.raises(ConfigError, match=r"bonus is 10 in .* 20 in .*--set options\.bonus=VALUE"):
        evaluate(both, listen="127.0.0.1:0")
    chosen = {"bonus": -50, "goal": np.zeros(2)}
    result = evaluate_on(gym("Lottery"), both, episodes=2, options=chosen)
    assert max(row["return"] for row in result["episodes"]) < -40


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"observation_signals": ["luck"]}, r'ten: .*expected "draw", got "luck"'),
        ({"period_s": 0.2}, r"ten: .*period: expected 0\.1 s"),
        ({"action_deadline_s": 1}, "evaluate chooses every action itself"),
    ],
)
def test_a_simulator_that_does_not_suit_is_refused(runs, declared, message):
    with pytest.raises(InvalidData, match=message):
        evaluate_on(looping(Lottery(), **declared), ["random", runs / "ten"])


@pytest.mark.parametrize(
    ("policies", "keywords", "message"),
    [
        ([], {}, "at least one"),
        ("randon", {}, 'nothing at randon. Did you mean "random"'),
        (f"{HERE}:Lotery", {}, 'Did you mean "Lottery"'),
        (__file__, {}, "not an ONNX file"),
        ([path_of("impala"), path_of("cartpole")], {}, "No simulator suits both"),
        ("random", {"episodes": 0}, "episodes: expected a whole number"),
        ("random", {"seed": -1}, "seed: expected"),
        ("random", {"episode": 3}, "no argument episode"),
        ("random", {"output": __file__}, "It is a file"),
    ],
)
def test_a_wrong_call_is_refused_before_a_simulator_is_needed(policies, keywords, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(policies, listen="127.0.0.1:0", **keywords)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda *_: object(), r"which has no act\(\)"),
        (holding([np.nan]), "expected a finite"),
        (holding([0, 0]), r"expected shape \(1,\)"),
    ],
)
def test_a_wrong_controller_is_named(factory, message):
    with pytest.raises(BridgeError, match=f"mine, on seed {FIRST_SEED}: .*{message}"):
        evaluate_on(gym("Lottery"), {"mine": factory})
