"""An implausible value reaches nothing that learns or reports, and a real one does."""

import itertools
import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from sims.two_step import TwoStep
from tests.support.chaos.glitches import SIZES, Glitching
from tests.support.harness import ONLINE, bench, play_env, spaces_of

SEEN = spaces.Box(-np.inf, np.inf, (2,))
SPACES = {"observation_space": SEEN, "action_space": spaces.Discrete(2)}
LENGTH = 5
NO_UPDATE = {"train_batch_size": 10**6, "normalize_observations": True}


def scripted(client, episodes, reward=None, reading=None, stat=None, length=LENGTH):
    """Each script takes the episode's number and the step's, and gives a value or None."""

    def value(script, usual, *when):
        return usual if script is None or (own := script(*when)) is None else own

    for number in range(episodes):
        with client.start_episode() as episode:
            for step in range(length + 1):
                seen = np.float32([1 + step % 2, value(reading, 2.0, number, step)])
                earned = value(reward, 1.0, number, step) if step else 0.0
                if step < length:
                    episode.act(seen, earned)
            episode.end(seen, earned, terminated=True, stats={"x": value(stat, 3.0, number, 0)})


def at(*when, value):
    return lambda *now: value if now == when else None


def played(episodes, mode="remote", seen=SEEN, **scripts):
    """The status, and the rewards and normaliser that a learner would get."""
    with bench("PPO", NO_UPDATE) as run:
        play = run.start(
            lambda client: scripted(client, episodes, **scripts),
            **SPACES | {"observation_space": seen},
            name="rig",
            inference_mode=mode,
        )
        run.serve_until(play)
        sampler = run.trainer.algorithm.env_runner.sampler
        sampler.run(lambda: not sampler.hub.unread())
        chunks = sampler.take_rollout(cut_all=True).chunks
        rewards = np.concatenate([chunk.rewards for chunk in chunks])
        (policy,) = sampler.policies.values()
        return run.trainer.status(), rewards, policy.observations.get_state()


def warnings(caplog):
    return [text for text in caplog.messages if "implausible" in text]


@pytest.mark.parametrize("mode", ["remote", "local"])
@pytest.mark.parametrize(("field", "name"), [("reward", "reward"), ("reading", "observation[1]")])
def test_a_glitch_of_any_size_is_dropped_counted_and_named(field, name, mode, caplog):
    def glitch(number, step):
        return SIZES[number // 2] if number % 2 and step == 2 else None

    status, rewards, normalizer = played(2 * len(SIZES), mode, **{field: glitch})
    steps = status["steps"]
    assert steps["dropped"] == {"implausible": 2 * len(SIZES)}
    assert steps["trained"] == len(rewards) == steps["received"] - 2 * len(SIZES)
    assert set(rewards) == {1}
    assert (status["episodes"], status["episode_return_mean"]) == (len(SIZES), LENGTH)
    assert (normalizer["0/mean"][1], normalizer["0/variance"][1]) == (2, 0)
    for text, size in zip(warnings(caplog), SIZES, strict=True):
        assert f'"rig" sent an implausible value: {name} was {size:g},' in text


@pytest.mark.parametrize(
    "scripts",
    [
        {"reward": at(0, 1, value=1e6)},
        {"reward": at(0, LENGTH, value=-1e6)},
        {"reading": at(0, 0, value=1e20)},
        {"reading": at(0, 1, value=1e6)},
        {"stat": at(0, 0, value=1e6)},
        # It stays blown up until the reset, and the same happens again long after.
        {"reading": lambda number, step: 1e7 if number % 7 == 1 and step else None},
    ],
)
def test_the_first_values_of_a_run_are_screened_too(scripts, caplog):
    status, rewards, normalizer = played(40, **scripts)
    assert set(rewards) == {1}
    assert (status["episode_return_mean"], status["stats"]) == (LENGTH, {"x": 3})
    assert normalizer["0/variance"].max() < 1
    assert warnings(caplog)


@pytest.mark.parametrize(
    ("scripts", "highest"),
    [
        ({"reward": lambda *when: -100.0 if when == (19, LENGTH) else 0.01}, 100),
        ({"reward": lambda *when: 1000.0 * (when == (19, 2))}, 1000),
        # A failure that pays for 10,000 steps which it cuts off.
        ({"reward": lambda *when: -8e5 if when == (19, LENGTH) else -40.0}, 8e5),
        ({"reading": lambda number, step: 3e7 + step}, 1),
        ({"reading": lambda number, step: 9e4 + 1e3 * number}, 1),
        ({"reading": at(19, 2, value=np.inf)}, 1),
        ({"reading": at(19, 2, value=np.finfo(np.float32).max)}, 1),
    ],
)
def test_rare_rewards_large_units_and_missing_readings_are_real(scripts, highest, caplog):
    status, rewards, _ = played(20, **scripts)
    assert (status["steps"]["dropped"], status["episodes"]) == ({}, 20)
    assert np.abs(rewards).max() == highest
    assert not warnings(caplog)


def test_rewards_that_are_large_from_the_start_bring_no_warning(caplog):
    status, rewards, _ = played(10, reward=lambda *_: 5e8)
    assert len(rewards) >= 10 * LENGTH - 2
    assert status["episode_return_mean"] == 5e8 * LENGTH
    assert not warnings(caplog)


@pytest.mark.parametrize(
    ("scripts", "lost"),
    [
        ({"reward": lambda number, step: 1e7 + step if number >= 10 else None}, 4 * LENGTH),
        ({"reading": lambda number, step: -1e9 if number >= 10 else None}, 4 * LENGTH),
        (
            {"reward": lambda n, step: -1e7 if n >= 10 and n % 3 == 1 and step == LENGTH else None},
            4,
        ),
    ],
)
def test_a_lasting_change_of_scale_is_learned_from(scripts, lost, caplog):
    with caplog.at_level(logging.INFO, "bridge_server"):
        status, rewards, normalizer = played(40, **scripts)
    assert status["steps"]["dropped"] == {"implausible": lost}
    assert max(np.abs(rewards).max(), -normalizer["0/mean"][1]) >= 1e7
    assert caplog.text.count("such values now count") == 1


@pytest.mark.parametrize(("low", "dropped"), [(0, {}), (-3e7, {"implausible": 2})])
def test_a_sensor_that_rests_at_zero_may_reach_a_bound_that_was_meant(low, dropped):
    pascals = spaces.Box(low, 3e7, (2,))
    status, _, _ = played(10, seen=pascals, reading=lambda *when: 2e7 * (when == (9, 2)))
    assert status["steps"]["dropped"] == dropped


def test_a_rare_ending_that_always_pays_the_same_is_learned_from():
    def crash(number, step):
        return -1e6 + number if number % 8 == 7 and step == LENGTH else None

    status, rewards, _ = played(56, reward=crash)
    assert status["steps"]["dropped"] == {"implausible": 4}
    assert np.count_nonzero(rewards < -9e5) == 3


def test_frequent_explosions_that_grow_step_by_step_are_no_change_of_scale():
    def explosion(number, step):
        return 100.0 ** (step + 2) if number >= 10 and number % 2 and step else None

    status, _, normalizer = played(30, reading=explosion)
    assert status["steps"]["dropped"] == {"implausible": 10 * LENGTH}
    assert normalizer["0/variance"].max() < 1


def test_steep_growth_in_every_episode_is_real():
    def growth(number, step):
        return 100.0 ** (step + 2) if number >= 10 and step else None

    assert played(30, reading=growth)[0]["episodes"] == 30 - 5


def test_a_lasting_change_counts_in_an_episode_that_never_ends():
    status, rewards, _ = played(1, reward=lambda _, step: 1e7 * (step >= 400), length=2100)
    assert status["steps"]["dropped"] == {"implausible": 1601}
    assert set(rewards[-100:]) == {1e7}


def test_one_explosion_in_every_copy_of_a_world_is_no_lasting_change():
    with bench("PPO", NO_UPDATE) as run:
        run.adapter("gym", f"{__name__}:exploding", num_envs=12)
        sampler = run.trainer.algorithm.env_runner.sampler
        sampler.run(lambda: sampler.metrics.env_steps > 12 * 60)
        chunks = sampler.take_rollout(cut_all=True).chunks
        assert {reward for chunk in chunks for reward in chunk.rewards} == {1}
        assert run.trainer.status()["steps"]["dropped"]["implausible"] >= 12 * 3


def exploding():
    return Glitching(gymnasium.make("CartPole-v1"), "reward", dict.fromkeys(range(3, 6), 1e8))


@pytest.mark.parametrize("algo", sorted(set(ONLINE) - {"QMIX", "MADDPG"}))
def test_no_algorithm_gets_a_glitch(algo):
    name = "Pendulum-v1" if algo in ("SAC", "TD3", "DDPG", "CrossQ") else "CartPole-v1"
    env = Glitching(gymnasium.make(name, max_episode_steps=8), "reward", {5: 1e27})
    env = Glitching(env, "observation", {12: 1e9})
    with bench(algo) as run:
        run.start(play_env, env, **spaces_of(env))
        line = run.train_until(lambda line: line["env_steps"] > 40)
        assert_sound(run, line)


def assert_sound(run, line):
    assert 3 <= line["steps"]["dropped"]["implausible"] <= 12
    assert abs(line["episode_return_mean"]) < 200
    for part, tensors in run.trainer.snapshot().tensors.items():
        for name, values in tensors.items():
            if not name.endswith("scale"):
                assert np.abs(values[np.isfinite(values)]).max(initial=0) < 1e5, (part, name)


class GlitchingTeam(TwoStep):
    def __init__(self):
        super().__init__()
        self.state_space, self._steps, self._now = spaces.Box(0, np.inf, (3,)), itertools.count(), 0

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        self._now = next(self._steps)
        return observations, rewards | ({"agent_1": 1e20} if self._now == 20 else {}), *rest

    def state(self):
        return super().state() + np.float32(1e9 * (self._now == 10))

    def _observe(self):
        identities = zip(self.possible_agents, np.eye(2, dtype="f4"), strict=True)
        return {agent: np.concatenate([TwoStep.state(self), own]) for agent, own in identities}


@pytest.mark.parametrize("algo", ["QMIX", "PPO"])
def test_a_glitch_of_one_agent_or_of_the_state_does_not_reach_a_team(algo, caplog):
    with bench(algo) as run:
        run.adapter("pettingzoo", f"{__name__}:GlitchingTeam")
        assert_sound(run, run.train_until(lambda line: line["env_steps"] > 60))
    state, reward = warnings(caplog)
    assert "state[0] was 1e+09" in state
    assert "reward was 1e+20" in reward
