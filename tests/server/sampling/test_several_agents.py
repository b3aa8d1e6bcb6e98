import collections
import itertools
import random

import numpy as np
import pytest
from gymnasium import spaces
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.rl_modules.classes.random_rlm import RandomRLModule

from bridge_client import InvalidData
from bridge_server import ConfigError, load_policy
from bridge_server.rllib.algorithms.multi_agent.team import TEAM
from bridge_server.rllib.models.modules import ActorCritic
from tests.support.harness import UNSCALED, bench, chunk_collector, preset_config

BOX = spaces.Box(0, 1e6, (3,))
ROLES = {"worker": (BOX, spaces.Discrete(2)), "boss": (spaces.Discrete(4), spaces.Box(-2, 2, (1,)))}
WORKERS = {"worker": ROLES["worker"]}


def steps_of(chunks):
    return sorted(
        (chunk["agent"], *before, int(action), reward, *after)
        for chunk in chunks
        for before, action, reward, after in zip(
            chunk["observations"].tolist(),
            chunk["actions"],
            chunk["rewards"],
            chunk["observations"][1:].tolist(),
            strict=False,
        )
    )


def test_agents_that_leave_and_return_around_a_cut_lose_no_step():
    log, endings = [], collections.Counter()

    def churn(client):
        choose, lives = random.Random(0), itertools.count()
        with client.start_episode() as episode:
            ages, pending = {}, {}
            for tick in range(150):
                for agent in list(ages):
                    after = [*ages[agent][:2], ages[agent][2] + 1]
                    log.append((agent, *ages[agent], pending[agent], float(tick), *after))
                    ages[agent] = after
                    if choose.random() < 0.25 or tick == 149:
                        terminated = choose.random() < 0.5
                        endings[terminated, not terminated] += 1
                        episode.leave(agent, ages.pop(agent), float(tick), terminated=terminated)
                rewards = dict.fromkeys(ages, float(tick))
                for agent in range(4):
                    if agent not in ages and tick < 149 and (choose.random() < 0.5 or not ages):
                        episode.join(agent, "worker")
                        ages[agent] = [agent, next(lives), 0]
                pending = episode.act(ages, rewards)
                assert pending.keys() == ages.keys()
            episode.end(terminated=True)

    chunks, collect = chunk_collector()
    with bench(
        preset_config("IMPALA", on_sample_end=collect), {"rollout_fragment_length": 3}
    ) as run:
        future = run.start(churn, roles=WORKERS)
        run.train_until(lambda line: line["env_steps"] > 100)
        run.trainer.algorithm.env_runner.gather(
            lambda _: run.trainer.status()["episodes"], chunk_length=3
        )
        future.result()
        assert run.trainer.status()["env_steps"] == 149
    assert steps_of(chunks) == sorted(log)
    assert collections.Counter(c["ending"] for c in chunks if any(c["ending"])) == endings


def test_in_a_turn_based_game_each_action_trains_once_with_the_rewards_between_turns():
    issued = collections.Counter()

    def game(client):
        for number in range(6):
            with client.start_episode() as episode:
                for player in "ab":
                    episode.join(player, "worker")
                for turn in range(7 + number):
                    player = "ab"[turn % 2]
                    # Each move pays both players 1.
                    rewards = dict.fromkeys("ab", float(turn > 0))
                    (answered,) = episode.act({player: [0, number, turn]}, rewards)
                    issued[answered] += 1
                episode.end({}, {"a": 1.0, "b": 1.0}, terminated=True)

    chunks, collect = chunk_collector()
    with bench(
        preset_config("IMPALA", on_sample_end=collect), {"rollout_fragment_length": 3}
    ) as run:
        future = run.start(game, roles=WORKERS)
        run.trainer.train()
        run.trainer.algorithm.env_runner.gather(
            lambda _: run.trainer.status()["episodes"] == 6, chunk_length=3
        )
        future.result()
        status = run.trainer.status()
    steps = steps_of(chunks)
    assert max(len(chunk["rewards"]) for chunk in chunks) == 3
    assert collections.Counter(step[0] for step in steps) == issued
    assert all(step[5] == 2 for step in steps if step[8] > step[3])
    assert status["env_steps"] == issued.total()
    assert status["episode_return_mean"] == 2 * issued.total() / 6


def office(client):
    while True:
        with client.start_episode() as episode:
            for agent, role in [("ann", "worker"), (7, "worker"), ("cy", "boss")]:
                episode.join(agent, role)
            observations = {"ann": [1, 0, 0], 7: [2, 0, 0], "cy": 3}
            actions = episode.act(observations)
            assert all(ROLES["worker"][1].contains(actions[agent]) for agent in ("ann", 7))
            assert ROLES["boss"][1].contains(actions["cy"])
            episode.end(observations, {"ann": 1.0, 7: 3.0, "cy": 10.0}, terminated=True)


@pytest.mark.parametrize("algo", ["PPO", "APPO", "SAC"])
def test_each_role_has_its_policy_and_its_return(algo, tmp_path):
    with bench(algo) as run:
        run.start(office, roles=ROLES)
        batches = run.spy()
        line = run.trainer.train()
        run.trainer.save(tmp_path)
    assert line["policies"] == {"worker": {"return_mean": 2.0}, "boss": {"return_mean": 10.0}}
    assert line["episode_return_mean"] == 14
    assert set(batches[-1]["worker"]["obs"][:, 0]) == {1, 2}
    assert set(batches[-1]["boss"]["obs"]) == {3}
    policy = load_policy(tmp_path)
    assert policy.act({7: [2, 0, 0], "cy": 1}).keys() == {7, "cy"}
    with pytest.raises(InvalidData, match=r"agent 'cx' is unknown.*The policy takes"):
        policy.act({"cx": 1})


def test_the_config_maps_an_agent_to_its_own_policy_and_freezes_another():
    settings = {"policy_of": {"worker/ann": "star"}, "policies_to_train": ["star", "boss"]}
    with bench("PPO", settings) as run:
        run.start(office, roles=ROLES)
        before = run.weights()
        line = run.trainer.train()
        moved = {n.split("/")[0] for n, v in run.weights().items() if (v != before[n]).any()}
    means = {name: own["return_mean"] for name, own in line["policies"].items()}
    assert means == {"star": 1, "worker": 3, "boss": 10}
    assert moved == {"star", "boss"}


def test_a_configs_own_mapping_function_is_used():
    config = preset_config("PPO").multi_agent(
        policies={"worker_1", "worker_2", "boss"},
        policy_mapping_fn=lambda agent, *_, **__: {"ann": "worker_1", 7: "worker_2"}.get(
            agent, "boss"
        ),
    )
    with bench(config) as run:
        run.start(office, roles=ROLES)
        means = {n: own["return_mean"] for n, own in run.trainer.train()["policies"].items()}
    assert means == {"worker_1": 1, "worker_2": 3, "boss": 10}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy_of.wroker": "x"}, r'policy_of.wroker: .*Did you mean "worker"'),
        ({"policies_to_train": ["bos"]}, r'policies_to_train: "bos" .*Did you mean "boss"'),
    ],
)
def test_a_mistyped_policy_name_ends_the_run_with_the_nearest_one(settings, message):
    with bench("PPO", settings) as run:
        with pytest.raises(InvalidData, match=message):
            run.start(office, roles=ROLES)
        with pytest.raises(ConfigError, match=message):
            run.trainer.train()


def test_one_policy_cannot_serve_different_spaces():
    refused = pytest.raises(InvalidData, match='"worker" cannot serve different spaces')
    with bench("PPO", {"policy_of.boss": "worker"}) as run, refused:
        run.start(office, roles=ROLES)


def squad(client, number):
    """Agents observe (client, agent, step). The third joins late, and the first leaves early."""
    while True:
        with client.start_episode() as episode:
            agents, rewards = [0, 1], {}
            for agent in agents:
                episode.join(agent, "worker")
            for step in range(4):
                if step == 1:
                    agents.append(2)
                    episode.join(2, "worker")
                if step == 3:
                    episode.leave(agents.pop(0), [number, 0, step], rewards.pop(0), terminated=True)
                masks = {agent: [step % 2, 1] for agent in agents}
                seen = {agent: [number, agent, step] for agent in agents}
                actions = episode.act(seen, rewards, mask=masks, state=[number, 0, step])
                assert step % 2 or set(actions.values()) == {1}
                rewards = {agent: action * 2.0**agent for agent, action in actions.items()}
            last = {agent: [number, agent, 4] for agent in agents}
            episode.end(last, rewards, terminated=number == 1, state=[number, 0, 4])


@pytest.mark.parametrize("lstm", [False, True])
def test_a_qmix_team_is_one_episode_of_one_client(lstm):
    with bench("QMIX", {"model.use_lstm": lstm, "model.lstm_cell_size": 4} | UNSCALED) as run:
        for number in (1, 2):
            run.start(squad, number, roles=WORKERS, state_space=BOX)
        batches = run.spy()
        run.train_until(lambda _: batches and set(batches[-1][TEAM]["state"][:, 0, 0]) == {1, 2})
    team, workers = batches[-1][TEAM], batches[-1]["worker"]
    assert team["real"].shape[1] == (4 if lstm else 1)
    for row, time in np.argwhere(team["real"]):
        client, _, step = team["state"][row, time]
        present, following = workers["present"][row, time : time + 2]
        seen = workers["observation"][row, time][present]
        agents = [[0, 1], [0, 1, 2], [0, 1, 2], [1, 2]][int(step)]
        assert seen.tolist() == [[client, agent, step] for agent in agents]
        assert team["reward"][row, time] == workers["action"][row, time][present] @ 2 ** seen[:, 1]
        assert team["next_state"][row, time].tolist() == [client, 0, step + 1]
        assert team["terminated"][row, time] == (step == 3 and client == 1) == (not following.any())


@pytest.mark.parametrize("mixer", ["qmix", "vdn", "none"])
def test_qmix_trains_roles_with_different_spaces_and_no_global_state(mixer):
    def pair(client):
        while True:
            with client.start_episode() as episode:
                episode.join("a", "left")
                episode.join("b", "right")
                actions = episode.act({"a": 0, "b": [1, 1, 1]}, mask={"b": [1, 1, 0]})
                assert actions["b"] != 2
                episode.end(
                    {}, {"a": float(actions["a"] == 1 and actions["b"] == 1)}, terminated=True
                )

    roles = {"left": (spaces.Discrete(2), spaces.Discrete(2)), "right": (BOX, spaces.Discrete(3))}
    with bench("QMIX", {"mixer": mixer, "lr": 0.01, "training_intensity": 8}) as run:
        run.start(pair, roles=roles)
        run.train_until(lambda line: line["env_steps"] > 400)
        assert run.trainer.evaluate(2)["episode_return_mean"] == 1


def test_a_team_may_outgrow_all_earlier_ones_and_end_after_its_last_agent_has_left():
    def growing(client):
        for size in itertools.count(2):
            episode, other = client.start_episode(), client.start_episode(train=False)
            agents = range(min(size, 5))
            for agent in agents:
                episode.join(agent)
            episode.act(dict.fromkeys(agents, (0, 0, 0)))
            for agent in agents:
                episode.leave(agent, [0, 0, 1], 100 / len(agents), terminated=size % 2 == 0)
            other.join("bystander")
            other.act({"bystander": [0, 0, 0]})
            episode.end(terminated=True)
            other.end(terminated=True)

    with bench("QMIX", {"learning_starts": 1, "rollout_fragment_length": 1} | UNSCALED) as run:
        run.start(growing, roles=WORKERS)
        batches = run.spy()
        run.trainer.train()
    np.testing.assert_allclose(batches[-1][TEAM]["reward"], 100)
    assert set(batches[-1][TEAM]["terminated"].flat) == {True, False}


def test_a_missing_state_is_refused_at_its_caller_and_training_goes_on():
    def forgetful(client):
        episode = client.start_episode()
        episode.join(0)
        with pytest.raises(InvalidData, match="state: missing"):
            episode.act({0: [0, 0, 0]})
        return episode.act({0: [0, 0, 0]}, state=[0, 0, 0])

    with bench("QMIX") as run:
        future = run.start(forgetful, roles=WORKERS, state_space=BOX)
        run.start(squad, 1, roles=WORKERS, state_space=BOX)
        run.train_until(lambda _: future.done())
    assert future.result().keys() == {0}


def test_an_agent_that_the_mapping_function_does_not_know_is_refused_at_its_caller():
    def stranger(client):
        episode = client.start_episode()
        episode.join("zed", "worker")
        with pytest.raises(InvalidData, match="agent 'zed' has no policy"):
            episode.act({"zed": [0, 0, 0]})

    known = {"ann": "worker", 7: "worker", "cy": "boss"}
    config = preset_config("PPO").multi_agent(
        policies={"worker", "boss"}, policy_mapping_fn=lambda agent, *_: known[agent]
    )
    with bench(config) as run:
        run.start(stranger, roles=ROLES).result()
        run.start(office, roles=ROLES)
        assert run.trainer.train()["episode_return_mean"] == 14


def test_a_scripted_opponent_plays_beside_default_networks_and_is_saved(tmp_path):
    specs = {"worker": RLModuleSpec(), "boss": RLModuleSpec(RandomRLModule)}
    config = preset_config("PPO").rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
    with bench(config, {"policies_to_train": ["worker"]}) as run:
        run.start(office, roles=ROLES)
        assert run.trainer.train()["policies"].keys() == {"worker", "boss"}
        run.trainer.save(tmp_path)
        assert isinstance(run.learner.module["worker"], ActorCritic)
    assert load_policy(tmp_path, config=config).act({"ann": [0, 0, 0], "cy": 0}).keys() == {
        "ann",
        "cy",
    }
