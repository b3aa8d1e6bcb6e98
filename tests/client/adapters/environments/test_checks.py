"""--check on environments whose wrappers or whose form could mislead it."""

import gymnasium
import pytest

from tests.client.adapters.environments import forms
from tests.client.checking.sound import check_command


def normalized(kind):
    if kind == "vector":
        return gymnasium.wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2))
    if kind == "baselines":
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

        return VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * 2))
    return getattr(gymnasium.wrappers, kind)(gymnasium.make("CartPole-v1"))


def faults(*words):
    findings = check_command("gym", *words)[1]["findings"]
    return [(each["severity"], each["fault"]) for each in findings if each["fault"] != "slow"]


@pytest.mark.parametrize(
    ("kind", "severity"),
    [
        ("NormalizeObservation", "error"),
        ("vector", "error"),
        ("baselines", "error"),
        ("NormalizeReward", "warning"),
    ],
)
def test_a_normalizing_wrapper_is_named_and_the_seed_is_not_blamed(kind, severity):
    words = f"{__name__}:normalized", f"--env-arg=kind={kind}", "--episodes=16"
    assert faults(*words) == [(severity, "normalizer")]


def test_a_vector_that_resets_itself_gets_every_seed_and_no_illegal_action():
    check_command("gym", f"{forms.HERE}:baselines", "--env-arg=wrapped=yes", "--episodes=16")
    assert len(forms.PLAYED) > 3 * 16
    assert forms.ILLEGAL == []
    words = "gymnasium:make_vec", "--env-arg=id=CartPole-v1", "--env-arg=num_envs=3"
    assert faults(*words, "--episodes=16") == []


def test_an_end_that_is_marked_as_a_success_may_pay():
    assert faults("tests.client.checking.faulty:Escapes", "--episodes=40") == []
    assert faults("tests.client.checking.faulty:Strays", "--episodes=40") == [
        ("error", "failure-pays")
    ]
