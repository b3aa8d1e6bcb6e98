"""What is particular to PG, TD3, CrossQ, MADDPG, ES and MAML."""

import itertools
import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch.nn.utils import parameters_to_vector

from bridge_client import InvalidData
from bridge_server import ConfigError, load_policy
from bridge_server.checkpoints import read_checkpoint
from bridge_server.cli import main
from bridge_server.rllib.algorithms.es import centred_ranks
from bridge_server.rllib.algorithms.multi_agent.team import TEAM
from bridge_server.rllib.models.modules import ActorCritic
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from sims import navigation
from tests.support.harness import SIMULATORS, UNSCALED, bench, play_env, preset_config, spaces_of

BOX = spaces.Box(-9, 9, (1,))
PLAIN = {"observation_space": BOX, "action_space": BOX}
POLICY = "default_policy"


def repeat(client, rewards, log=None, ending=None):
    """Episodes that always show 1. `rewards` has a function of the action for each step."""
    for _ in itertools.repeat(None) if ending is None else range(ending):
        with client.start_episode() as episode:
            reward, actions = 0.0, []
            for pay in rewards:
                actions.append(float(episode.act([1], reward)[0]))
                reward = pay(actions[-1], episode.options)
            if log is not None:
                log.append((episode.options, actions))
            episode.end([1], reward, terminated=True)


def nearness(goal):
    return lambda action, options: -abs(action - options.get("goal", goal))


# An actor that outruns its critic sticks at a bound.
PATIENT_ACTOR = {"actor_lr": 0.001, "critic_lr": 0.02, "policy_delay": 4, "training_intensity": 8}
PATIENT_ACTOR |= {"model.value_scale": 1, **UNSCALED}


def bandit(client, pay, train=True):
    """Episodes of one step, 32 in a message. An evaluation returns after the first."""
    while True:
        episodes = [client.start_episode(train=train) for _ in range(32)]
        actions = client.act(episodes, [[1]] * 32)
        for episode, (action,) in zip(episodes, actions, strict=True):
            episode.end([1], pay(action), terminated=True)
        if not train:
            return action


@pytest.mark.parametrize(
    ("algo", "settings", "steps"),
    [
        ("PG", {"lr": 0.02, "train_batch_size": 64, "normalize_actions": False}, 1920),
        ("TD3", PATIENT_ACTOR, 1280),
        ("CrossQ", {"training_intensity": 16, "actor_lr": 0.01, "critic_lr": 0.02}, 640),
        ("ES", {"episodes_per_batch": 32, "lr": 0.01, "normalize_observations": False}, 800),
    ],
)
def test_it_finds_the_best_action(algo, settings, steps):
    with bench(algo, settings) as run:
        run.start(bandit, lambda action: -((action - 4) ** 2) / 20, **PLAIN)
        run.train_until(lambda line: line["env_steps"] >= steps)
        best = run.serve_until(run.start(bandit, float, False, **PLAIN))
    assert best == pytest.approx(4, abs=1.5)


@pytest.mark.parametrize("lstm", [False, True])
def test_pg_weighs_each_step_by_the_rewards_that_follow_it(lstm):
    settings = {"gamma": 0.5, "model": {"use_lstm": lstm, "max_seq_len": 2, "lstm_cell_size": 4}}
    with bench("PG", settings) as run:
        run.start(repeat, [lambda *_, n=n: n for n in (1, 2, 4)], **PLAIN)
        batches = run.spy()
        run.trainer.train()
    batch = batches[0][POLICY]
    returns = batch["returns"][batch["loss_mask"]]
    assert returns.reshape(-1, 3).tolist() == [[3, 4, 4]] * 11


def test_td3_moves_its_actor_and_targets_only_at_every_third_update():
    settings = {"policy_delay": 3, "training_intensity": 2, "grad_clip": 1.0}
    with bench("TD3", {**settings, "min_sample_timesteps_per_iteration": 16}) as run:
        run.start(repeat, [nearness(0)], **PLAIN)
        module, moved = run.learner.module[POLICY], []
        parts = [module.critics, module.policy_head, module.targets]
        run.trainer.train()  # Its update comes during the next rollout.
        for _ in range(6):
            before = [parameters_to_vector(part.parameters()) for part in parts]
            run.trainer.train()
            after = [parameters_to_vector(part.parameters()) for part in parts]
            moved.append([not torch.equal(*pair) for pair in zip(before, after, strict=True)])
    assert moved == [[True, True, True], [True, False, False], [True, False, False]] * 2


def test_td3s_noise_changes_at_once_and_a_resume_can_set_it_anew(tmp_path):
    def spread(run):
        def play(client):
            episodes = [client.start_episode() for _ in range(200)]
            client.act(episodes, [[1]] * 200)
            return client.act(episodes, [[1]] * 200)

        return np.std(run.serve_until(run.start(play, **PLAIN))) / 9

    with bench("TD3", {"exploration_noise": 0.2}) as run:
        assert spread(run) == pytest.approx(0.2, rel=0.2)
        run.trainer.reset_config({"exploration_noise": 0})
        assert spread(run) < 1e-5
        run.trainer.save(tmp_path)
    with bench(restore=tmp_path, settings={"exploration_noise": [[0, 0.2], [100, 0.05]]}) as run:
        assert spread(run) == pytest.approx(0.05, rel=0.2)


def test_ddpg_is_td3_without_its_three_cures():
    td3, ddpg = (ConfigBuilder(name).resolved() for name in ("TD3", "DDPG"))
    assert {name: value for name, value in ddpg.items() if value != td3[name]} == {
        "twin_q": False,
        "target_noise": 0,
        "policy_delay": 1,
    }


def test_maddpg_trains_each_agent_on_its_own_reward_with_mixed_actions():
    def rivals(client):
        while True:
            episodes = [client.start_episode() for _ in range(8)]
            for episode in episodes:
                episode.join("a", "picker")
                episode.join("b", "pusher")
            seen, masks = [{"a": [1], "b": [1]}] * 8, [{"a": [1, 1, 0]}] * 8
            for episode, actions in zip(
                episodes, client.act(episodes, seen, None, masks), strict=True
            ):
                assert actions["a"] != 2
                # Each costs the other twice what it gains, so the team would do the opposite.
                pick, push = float(actions["a"]), float(actions["b"][0]) / 9
                episode.end({}, {"a": pick - 2 * push, "b": push - 2 * pick}, terminated=True)

    roles = {"picker": (BOX, spaces.Discrete(3)), "pusher": (BOX, BOX)}
    settings = {"actor_lr": 0.002, "critic_lr": 0.01, "training_intensity": 8}
    with bench("MADDPG", settings) as run:
        run.start(rivals, roles=roles)
        run.train_until(lambda line: line["env_steps"] > 600)
        assert run.trainer.evaluate(2)["episode_return_mean"] == pytest.approx(-2, abs=0.2)


def test_each_slot_of_a_team_has_its_own_action_reward_and_ending():
    def relay(client):
        while True:
            with client.start_episode() as episode:
                for agent in range(3):
                    episode.join(agent)
                actions = episode.act({agent: [agent] for agent in range(3)})
                for agent in (1, 2):
                    episode.leave(agent, [9], actions[agent][0], terminated=agent == 1)
                episode.join(3)
                actions = episode.act({0: [0], 3: [3]}, {0: actions[0][0]})
                last = {agent: [9] for agent in actions}
                episode.end(
                    last, {agent: own[0] for agent, own in actions.items()}, terminated=False
                )

    with bench("MADDPG", {"normalize_returns": False}) as run:
        run.start(relay, roles={"runner": (BOX, BOX)})
        batches = run.spy()
        run.trainer.train()
    own = batches[-1]["runner"]
    present = own["present"][:, 0]
    agents = own["observation"][:, 0, :, 0][present]
    assert set(agents) == {0, 1, 2, 3}
    played = 9 * own["action"][:, 0, :, 0][present].clip(-1, 1)
    np.testing.assert_allclose(own["reward"][:, 0][present], played, rtol=1e-5)
    assert (own["terminated"][:, 0][present] == (agents == 1)).all()
    goes_on = (own["present"] & ~own["fresh"])[:, 1][present]
    assert (goes_on == np.isin(agents, (0, 3))).all()
    assert not batches[-1][TEAM]["terminated"].any()


def test_equal_returns_share_a_centred_rank():
    ranks = centred_ranks(torch.tensor([[5.0, -1e9], [5.0, 7.0]]))
    assert ranks.tolist() == [[0, -0.5], [0, 0.5]]


def test_an_episode_of_es_keeps_one_perturbation_through_updates_and_its_twin_mirrors_it():
    def outlast(client, updates):
        episode = client.start_episode()
        while len(updates) < 3:
            long.append(episode.act([1]))

    short, long = [], []
    # A linear policy, whose action shows its perturbation.
    settings = {"model.fcnet_hiddens": [], "normalize_observations": False}
    with bench("ES", settings) as run:
        waiting = run.start(repeat, [nearness(3)] * 3, short, 4, **PLAIN)
        centre = greedy_of_linear(run)
        run.serve_until(waiting)
        updates = []
        patient = run.start(outlast, updates, **PLAIN)
        run.start(repeat, [nearness(3)], **PLAIN)
        run.train_until(lambda line: (long and updates.append(line)) or patient.done())
    assert len(long) > 1
    assert np.ptp(long) < 1e-5
    plus, minus, other, _ = (actions[0] - centre for _, actions in short)
    assert plus == pytest.approx(-minus, abs=1e-5)
    assert min(abs(plus), abs(plus - other)) > 0.01


def greedy_of_linear(run):
    output = run.learner.module[POLICY].policy_head.output
    return 9 * (output.weight[0, 0] + output.bias[0]).item()


def test_es_plays_a_perturbation_again_if_its_episode_broke_off_or_had_logged_actions():
    def unreliable(client):
        with client.start_episode() as episode:
            logged = episode.act([1])
            episode.log_action([1], [0], 1000.0)
            episode.end([1], 1000.0, terminated=True)
        return logged, client.start_episode().act([1])

    with bench("ES", {"normalize_observations": False}) as run:
        (logged,), (broken,) = run.serve_until(run.start(unreliable, **PLAIN))
        log, batches = [], run.spy()
        run.start(repeat, [lambda *_: 1.0], log, **PLAIN)
        run.trainer.train()
    assert logged == broken
    assert broken in [actions[0] for _, actions in log[:2]]
    assert batches[0][POLICY]["returns"].tolist() == [[1, 1]] * 2


def test_es_acts_on_images_categories_and_several_policies():
    with bench("ES") as run:
        run.adapter("pettingzoo", "sims.image_vector:parallel_env", num_envs=2)
        assert run.trainer.train()["learner"]
    with bench("ES") as run:
        run.adapter("pettingzoo", "sims.crowd:parallel_env", num_envs=2)
        learned = set()
        run.train_until(lambda line: learned.update(line["learner"]) or len(learned) > 1)


TASKS = {"tasks": [{"goal": -4.5}, {"goal": 4.5}], "options.weather": "fair"}


def test_maml_never_mixes_tasks_and_plays_each_query_by_the_adapted_weights():
    settings = {**TASKS, "tasks_per_batch": 6, "episodes_per_task": 4, "inner_lr": 0.5}
    logs = [[], []]
    with bench("MAML", settings) as run:
        for log, steps in zip(logs, (2, 5), strict=True):
            run.start(repeat, [nearness(0)] * steps, log, **PLAIN)
        learner, ratios = run.learner, []
        run.trainer.reset_config({"lr": 0, "options.weather": "foul"})
        batches = run.spy()
        line = run.trainer.train()
        batch = {name: torch.tensor(column) for name, column in batches[0][POLICY].items()}
        for task in batch["task"].unique():
            support, query = (
                {n: c[(batch["task"] == task) & (batch["query"] == q)] for n, c in batch.items()}
                for q in (False, True)
            )
            ratios += [learner._ratio(learner.policy.weights(), support)]
            ratios += [learner._ratio(learner.adapted(support), query)]
    np.testing.assert_allclose(torch.cat(ratios).detach(), 1, atol=1e-3)
    goals = {
        round(action, 3): options.get("goal")
        for options, actions in itertools.chain(*logs)
        for action in actions
        if abs(action) < 9
    }
    by_task = [
        {goals.get(round(9 * a, 3)) for a in batch["actions"][batch["task"] == task, 0].tolist()}
        - {None}
        for task in batch["task"].unique()
    ]
    assert len(by_task) >= 6
    assert {frozenset(own) for own in by_task} == {frozenset([-4.5]), frozenset([4.5])}
    assert logs[0][-1][0]["weather"] == "foul"
    assert {"return_before", "return_after"} <= line["learner"][POLICY].keys()


def test_maml_goes_on_when_a_simulator_leaves_in_the_middle_of_a_task():
    with bench("MAML", {"tasks_per_batch": 3}) as run:
        quitter = run.start(lambda client: client.start_episode().act([1]), **PLAIN)
        run.start(repeat, [nearness(0)] * 2, **PLAIN)
        assert run.train_until(lambda _: quitter.done())["learner"]


def test_a_resumed_maml_goes_on_to_new_tasks(tmp_path):
    def tasks_of(run):
        log = []
        run.start(repeat, [nearness(0)], log, **PLAIN)
        run.train_until(lambda _: len(log) > 12)
        run.trainer.save(tmp_path)
        return {options["task"] for options, _ in log if options}

    with bench("MAML") as run:
        first = tasks_of(run)
    with bench(restore=tmp_path) as run:
        second = tasks_of(run)
    assert len(first) > 2
    assert len(first | second) == len(first) + len(second)


@pytest.fixture(scope="module")
def navigator(tmp_path_factory):
    path = tmp_path_factory.mktemp("navigator")
    with bench("MAML") as run:
        run.adapter(*SIMULATORS["MAML"], num_envs=2)
        run.trainer.train()
        run.trainer.save(path)
    return path


def test_one_command_adapts_a_checkpoint_to_a_new_simulator(navigator, tmp_path, capsys):
    goal, before = [0.4, -0.3], read_checkpoint(navigator).tensors["weights"]
    sim = "bridge-client gym sims.navigation:make --num-envs 20"
    words = ["adapt", str(navigator), "-o", str(tmp_path), "--listen", "127.0.0.1:0", "--sim", sim]
    settings = [f"options.goal={json.dumps(goal)}", "episodes_per_task=20", "inner_lr=0.2"]
    assert main([*words, "--steps", "2", "--set", *settings]) == 0
    assert "Step 2" in capsys.readouterr().out

    def distance(checkpoint):
        env, policy = navigation.make(), load_policy(checkpoint)
        observation, _ = env.reset(options={"goal": goal})
        for _ in range(navigation.STEPS):
            observation, reward, *_ = env.step(policy.act(observation))
        return -reward

    assert distance(tmp_path) < 0.75 * distance(navigator)
    after = read_checkpoint(navigator).tensors["weights"]
    assert all((after[name] == value).all() for name, value in before.items())


def test_adapt_refuses_another_algorithm_and_a_used_output(navigator, tmp_path, capsys):
    assert main(["adapt", "tests/fixtures/format_1/mlp", "-o", str(tmp_path)]) == 2
    assert "trained with PPO, and only MAML" in capsys.readouterr().err
    assert main(["adapt", str(navigator), "-o", str(navigator)]) == 2
    assert "exists already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "declaration", "message"),
    [
        ("TD3", {**PLAIN, "action_space": spaces.Discrete(2)}, "TD3 needs a Box with finite"),
        ("DDPG", {**PLAIN, "action_space": spaces.Box(0, np.inf)}, "DDPG needs a Box with finite"),
        ("MADDPG", PLAIN, "MADDPG trains a team"),
        ("MAML", {"roles": {"agent": (BOX, BOX)}}, "MAML trains one agent"),
    ],
)
def test_a_simulator_that_it_cannot_train_is_refused_by_name(algo, declaration, message):
    with bench(algo) as run, pytest.raises(InvalidData, match=message):
        run.start(None, **declaration)


@pytest.mark.parametrize("algo", ["PG", "TD3", "MADDPG"])
def test_it_trains_on_a_client_that_acts_by_itself(algo):
    with bench(algo) as run:
        run.adapter(*SIMULATORS[algo], num_envs=2, inference_mode="local")
        before = run.weights()
        run.train_until(lambda line: line["learner"] and line["iteration"] > 1)
        assert run.trainer.status()["simulators"][0]["inference_mode"] == "local"
        assert any((value != before[name]).any() for name, value in run.weights().items())


@pytest.mark.parametrize("algo", ["ES", "MAML"])
def test_local_inference_is_refused_by_name_and_training_goes_on(algo):
    def local(client):
        with pytest.raises(InvalidData, match=f"{algo}.*remote"):
            client.start_episode()

    with bench(algo) as run:
        refused = run.start(local, inference_mode="local", **PLAIN)
        run.start(repeat, [nearness(0)], **PLAIN)
        assert run.train_until(lambda _: refused.done())["learner"]


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("ES", {"gamma": 0.9}, "no effect on ES here. Episodes are ranked"),
        ("ES", {"noise_stdev": 0}, "noise_stdev: expected a number above 0"),
        ("ES", {"model.use_lstm": True}, "ES has no LSTM"),
        ("PG", {"num_epochs": 3}, "no effect on PG"),
        ("TD3", {"epsilon": 0.1}, "belongs to another algorithm"),
        ("TD3", {"policy_dealy": 1}, 'Did you mean "policy_delay"'),
        ("PPO", {"inner_lr": 0.1}, "belongs to another algorithm"),
        ("MAML", {"tasks": []}, "tasks: expected a list of options"),
        ("MAML", {"tasks": [1, 2]}, "tasks: expected a list of options"),
        ("MAML", {"tasks": [{"goal": float("nan")}]}, "tasks: expected a list of options"),
    ],
)
def test_a_wrong_setting_is_named(algo, settings, message):
    with pytest.raises(ConfigError, match=message):
        ConfigBuilder(algo, settings)


@pytest.mark.parametrize("algo", ["TD3", "ES", "MAML"])
def test_episode_callbacks_work_and_a_module_of_the_users_own_is_refused(algo):
    ended = []
    with bench(preset_config(algo, on_episode_end=lambda **_: ended.append(1))) as run:
        run.start(play_env, navigation.make(), **spaces_of(navigation.make()))
        run.train_until(lambda line: line["learner"] and ended)
    config = preset_config(algo).rl_module(rl_module_spec=RLModuleSpec(ActorCritic))
    with bench(config) as run:
        run.start(lambda _: None, **PLAIN)
        with pytest.raises(ConfigError, match=f"{algo} takes no RLModule"):
            run.trainer.train()
