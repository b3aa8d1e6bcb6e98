"""Whatever form an environment has, the learner gets the environment's own transitions."""

import json

import numpy as np
import pytest
import tree

from bridge_client import InvalidData
from bridge_client.cli import main
from bridge_client.wire import messages
from bridge_server import load_policy
from tests.client.adapters.environments.forms import HERE, ILLEGAL, PLAYED, RESETS, Mission
from tests.support.harness import bench, chunk_collector, preset_config
from tests.support.processes import run
from tests.support.wire import counter_episodes

MODES = ["NextStep", "SameStep", "Disabled"]
TWO_STEP = "ray.rllib.examples.envs.classes.multi_agent:TwoStepGame"
FORMS = [
    "Walk pay=-2",
    "Configured scale.pay=3",
    "Configured-v0 scale={pay:\t3}",
    "SeedOnly",
    "wrapped_mask",
    "Untidy",
    "Old",
    "HalfOld-v0",
    *(f"vector mode={mode} wrapped={wrapped}" for mode in MODES for wrapped in ("no", "yes")),
    "untidy_vector",
    "baselines",
    "baselines wrapped=yes",
    "Walkers",
    "Walkers names=[[0,0],[0,1]]",
    "rllib_turns agents=2",
    "rllib_copies",
    "OldTeam",
]


def transitions(chunk):
    (seen,), (actions,) = tree.flatten(chunk["observations"]), tree.flatten(chunk["actions"])
    seen = list(map(tuple, seen.tolist()))
    for step, (action, reward) in enumerate(zip(actions, chunk["rewards"], strict=True)):
        ending = chunk["ending"] if step == len(actions) - 1 else (False, False)
        yield seen[step], action, reward, seen[step + 1], *ending


def play(server, capsys, env, *words):
    assert main(["gym", env, *words, "--address", server.address, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    server.wait_for(lambda: len(server.ended) == summary["episodes"])
    return summary


@pytest.mark.parametrize("form", FORMS)
def test_the_learner_gets_the_transitions_of_the_environment(form):
    name, *env_args = form.split(" ")
    chunks, collect = chunk_collector()
    config = preset_config("PPO", on_sample_end=collect)
    with bench(config, {"normalize_observations": False, "num_epochs": 1}) as b:
        copies = 1 if "vector" in name or name == "baselines" else 2
        b.adapter("gym", f"{HERE}:{name}", copies, env_args)
        b.trainer.train()
        due = set(PLAYED)
        b.trainer.train()
    learned = [step for chunk in chunks for step in transitions(chunk)]
    assert ILLEGAL == []
    assert len(set(learned)) == len(learned)
    assert due <= set(learned) <= set(PLAYED)
    assert {step[-2:] for step in due} == {(False, False), (True, False), (False, True)}


@pytest.mark.parametrize("form", ["SeedOnly", "Old", "HalfOld-v0"])
def test_an_old_reset_gets_its_seeds(server, capsys, form):
    play(server, capsys, f"{HERE}:{form}", "--episodes=3", "--seed=5")
    assert [seed for seed, _ in RESETS] == [5, 6, 7]


@pytest.mark.parametrize("form", [*(f"vector --env-arg=mode={m}" for m in MODES), "baselines"])
def test_a_vector_shares_each_message_and_its_episodes_get_their_seeds(server, capsys, form):
    summary = play(server, capsys, *f"{HERE}:{form} --episodes=12 --seed=5".split())
    assert [seed for seed, _ in RESETS if seed is not None] == [*range(5, 17)]
    assert server.hub.steps_received < summary["steps"] * 0.6


def test_a_vector_of_processes_is_played(server):
    words = ["--address", server.address, "--episodes=9"]
    run("bridge-client", "gym", "tests.client.adapters.environments.processes:make", *words)
    server.wait_for(lambda: len(server.ended) == 9)
    assert {client for client, _ in counter_episodes(server)} == {0, 1}


def test_a_native_vector_gives_true_last_observations(server, capsys):
    words = ["--env-arg=id=CartPole-v1", "--env-arg=num_envs=4", "--episodes=12", "--seed=0"]
    assert play(server, capsys, "gymnasium:make_vec", *words)["episodes"] == 12
    for rows in server.lanes.values():
        position, speed, angle, turning = np.transpose([row.observation for row in rows])
        assert np.diff(position) == pytest.approx(0.02 * speed[:-1], abs=1e-6)
        assert np.diff(angle) == pytest.approx(0.02 * turning[:-1], abs=1e-6)
        assert abs(angle[-1]) > np.radians(12) > abs(angle[-2])
        assert [row.reward for row in rows] == [0] + [1] * (len(rows) - 1)


def test_the_mask_of_a_truncated_episode_comes_along(server, capsys):
    play(server, capsys, f"{HERE}:wrapped_mask", "--episodes=6")
    rows = [row for row in server.rows if row.kind != messages.TERMINATED]
    assert messages.TRUNCATED in {row.kind for row in rows}
    for row in rows:
        assert row.mask == [[choice != row.observation.sum() % 3 for choice in range(3)]]


def test_a_part_that_is_left_out_gets_one_notice(server, capsys, caplog):
    play(server, capsys, f"{HERE}:Untidy", "--episodes=6", "--num-envs=3")
    (notice,) = caplog.messages
    assert 'observation["mission"] (Text) or observation[7][0] (Text)' in notice


def test_a_saved_policy_takes_the_environments_own_observation(tmp_path):
    with bench("PPO") as b:
        b.adapter("gym", f"{HERE}:Mission")
        b.trainer.train()
        b.trainer.save(tmp_path)
    policy, (observation, _) = load_policy(tmp_path), Mission().reset()
    assert policy.act(observation) == policy.act({"7": observation[7]})
    with pytest.raises(InvalidData, match='the key "speed" is not among'):
        policy.act({**observation, "speed": 1})


def test_the_state_in_rllibs_observations_is_the_global_state(server, capsys):
    words = ["--env-arg=separate_state_space=true", "--env-arg=one_hot_state_encoding=true"]
    summary = play(server, capsys, TWO_STEP, *words, "--episodes=20")
    assert summary["steps"] == 40
    assert {episode.total_reward for episode in server.ended} == {0, 1, 7, 8}
    assert {tuple(row.observation) for row in server.rows} == {("obs",)}
    first_agent = [row.observation["obs"] for row in server.rows if row.observation["obs"][3] == 1]
    states = [np.ravel(state).tolist() for state in server.states]
    assert sorted(states) == sorted(seen[:3].tolist() for seen in first_agent)


@pytest.mark.parametrize(
    ("words", "roles"),
    [
        (["pettingzoo", "CartPole-v1"], ["default"]),
        (["gym", "classic/tictactoe_v3"], ["player"]),
        (["pettingzoo", "classic/rps", "--env-arg=max_cycles=2"], ["player"]),
        (["pettingzoo", TWO_STEP], ["agent"]),
        (["gym", TWO_STEP.replace("TwoStepGame", "GuessTheNumberGame")], ["agent"]),
    ],
)
def test_either_command_plays_any_environment(server, words, roles):
    assert main([*words, "--address", server.address, "--episodes=2"]) == 0
    server.wait_for(lambda: len(server.ended) == 2)
    assert list(server.hub.declaration.roles) == roles
