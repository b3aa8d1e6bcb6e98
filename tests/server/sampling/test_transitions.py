"""What the learner gets is exactly what happened."""

import concurrent.futures
import functools
import itertools
import random
import sys
import threading
import time

import gymnasium
import numpy as np
import pytest
import torch
import tree
from gymnasium import spaces
from ray.rllib.connectors.env_to_module import MeanStdFilter

import bridge_client
from bridge_server import TrainingDiverged, load_policy
from bridge_server.policy.observations import ObservationMap
from bridge_server.rllib.acting.direct_actor import DirectActor
from bridge_server.rllib.acting.pipeline_actor import PipelineActor
from bridge_server.training import status, trainer
from bridge_server.training.serving import serve
from bridge_server.transport.listener import Listener
from sims import counter
from sims.counter import Counter
from tests.support.harness import (
    UNSCALED,
    bench,
    chunk_collector,
    play_env,
    preset_config,
    spaces_of,
)
from tests.support.processes import Process, wait_until

COUNTER = spaces_of(Counter)
FILLER = 99
ONE_PASS = {"num_epochs": 1, "minibatch_size": None}


def interleave(client, log, episodes):
    """Steps a random few of 20 open episodes in each message."""
    choose, numbers, running = random.Random(0), iter(range(episodes)), []
    while True:
        for number in itertools.islice(numbers, 20 - len(running)):
            env = Counter(0)
            env._episode = number - 1
            running.append([client.start_episode(), env, env.reset()[0], 0.0])
        if not running:
            return
        chosen = choose.sample(running, choose.randint(1, len(running)))
        episodes_, _, observations, rewards = zip(*chosen, strict=True)
        for entry, action in zip(chosen, client.act(episodes_, observations, rewards), strict=True):
            episode, env, before, _ = entry
            after, reward, terminated, truncated, _ = env.step(action)
            log.append((before, action, reward, after, (terminated, truncated)))
            entry[2:] = after, reward
            if terminated or truncated:
                episode.end(after, reward, terminated=terminated)
                running = [other for other in running if other is not entry]


class Slow(gymnasium.Wrapper):
    def __init__(self, env, seconds):
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


def happened(log):
    return sorted((*a, action, reward, *b, ending[0]) for a, action, reward, b, ending in log)


def trained(batches):
    """The transitions in on-policy batches, where each chunk ends in a row to bootstrap from."""
    found = []
    for batch in (batch["default_policy"] for batch in batches):
        for row in np.flatnonzero(batch["loss_mask"]):
            before, after = batch["obs"][row : row + 2]
            action, reward = batch["actions"][row] + 1, batch["rewards"][row]
            found.append((*before, action, reward, *after, batch["terminateds"][row]))
    return sorted(transition for transition in found if transition[0] != FILLER)


def flush(run, *futures):
    """Trains until the simulators have finished, and their last steps have been trained on."""

    def fill(client):
        concurrent.futures.wait(futures)
        play_env(client, Counter(FILLER))

    run.start(fill, **COUNTER)
    hub = run.trainer._hub
    run.train_until(lambda line: all(f.done() for f in futures) and line["clients"] == 1)
    run.train_until(lambda _: all(arrival.client.id in hub.clients for arrival in hub.unread()))
    return run.trainer.train()


@pytest.mark.parametrize("algo", ["PPO", "IMPALA"])
@pytest.mark.parametrize("callbacks", [{}, {"on_episode_step": lambda **_: None}])
def test_interleaved_episodes_and_unequal_clients_reach_the_learner_whole(algo, callbacks):
    log = []
    with bench(preset_config(algo, **callbacks), {**ONE_PASS, "train_batch_size": 200}) as run:
        futures = [
            run.start(interleave, log, 200, **COUNTER),
            run.start(play_env, Counter(1), 30, log, **COUNTER),
            run.start(play_env, Slow(Counter(2), 0.005), 5, log, **COUNTER),
        ]
        batches = run.spy()
        line = flush(run, *futures)
        actor = run.trainer.algorithm.env_runner.policy_set.actors["default_policy"]
    assert isinstance(actor, PipelineActor if callbacks else DirectActor)
    assert trained(batches) == happened(log)
    if algo == "PPO":
        assert line["env_steps"] == sum(b["default_policy"]["loss_mask"].sum() for b in batches)


@pytest.mark.parametrize("connector", [None, lambda *_: []])
def test_replayed_steps_are_those_that_happened(connector):
    config = preset_config("DQN").learners(learner_connector=connector)
    with bench(config, {"n_step": 3, "gamma": 0.5, "buffer_size": 150}) as run:
        log = []
        for client in (0, 1):
            run.start(play_env, Counter(client), None, log, **COUNTER)
        batches = run.spy()
        run.train_until(lambda line: line["env_steps"] > 400)
    steps = {tuple(before): rest for before, *rest in log}
    rows = [
        dict(zip(b, row, strict=True))
        for b in (batch["default_policy"] for batch in batches)
        for row in zip(*b.values(), strict=True)
    ]
    assert {row["n_step"] for row in rows} == {1, 2, 3}
    for row in rows:
        at, total = tuple(row["obs"]), 0.0
        assert steps[at][0] == row["actions"] + 1
        for step in range(row["n_step"]):
            _, reward, after, (terminated, _) = steps[at]
            at, total = tuple(after), total + 0.5**step * reward
        assert (tuple(row["new_obs"]), row["rewards"], row["terminateds"]) == (
            at,
            total,
            terminated,
        )


@pytest.mark.parametrize("lstm", [False, True])
def test_the_fast_path_gives_the_same_chunks_as_rllibs_connectors(lstm):
    def gather(**callbacks):
        chunks, collect = chunk_collector()
        config = preset_config("PPO", on_sample_end=collect, **callbacks)
        settings = {"model": {"use_lstm": lstm, "max_seq_len": 4}, "frame_stack": 2}
        with bench(config, {**settings, "normalize_observations": True}) as run:
            run.adapter("gym", "tests.server.sampling.simulators:Mixed", num_envs=3)
            run.train_until(lambda line: line["iteration"] == 3)
        return [{**chunk, "id": None} for chunk in chunks]

    fast, general = gather(), gather(on_episode_end=lambda **_: None)
    assert len(fast) > 9
    assert any(chunk["start"] for chunk in fast)
    tree.map_structure(np.testing.assert_array_equal, fast, general)


def time_limited(client):
    while True:
        episodes = [client.start_episode() for _ in range(16)]
        for step in range(4):
            client.act(episodes, [[0.0]] * 16, [float(step > 0)] * 16)
        for episode in episodes:
            episode.end([0.0], 1.0, terminated=False)


@pytest.mark.parametrize("algo", ["PPO", "IMPALA", "APPO", "DQN"])
def test_a_time_limit_is_no_termination(algo):
    settings = {"gamma": 0.9, "lr": 0.02, "train_batch_size": 64}
    if algo == "IMPALA":
        settings["num_epochs"] = 2
    if algo == "DQN":
        settings |= {"target_network_update_freq": 0, "training_intensity": 4}
    with bench(algo, settings) as run:
        run.start(time_limited, observation_space=spaces.Box(0, 1), action_space=spaces.Discrete(2))
        module, batch = run.learner.module["default_policy"], {"obs": torch.zeros(1, 1)}
        run.train_until(lambda line: line["iteration"] == 25)
        run.trainer.reset_config({"lr": 0.004})
        run.train_until(lambda line: line["iteration"] == 40)
        if algo == "DQN":
            value = module.compute_q_values(batch)["qf_preds"].max()
        else:
            value = module.compute_values(batch)
        value = value / run.trainer.algorithm.normalization.reward_scale("default_policy")
    # As terminations, the four steps would be worth 2.3 on average.
    assert value.item() == pytest.approx(10, abs=0.7)


def test_a_goal_met_between_repeats_of_an_action_is_one_last_transition():
    def repeat(client):
        with client.start_episode() as episode:
            episode.act([0, 0, 0])
            episode.act([0, 0, 5], 0.0)
            episode.end([0, 0, 7], 1.0, terminated=True)

    with bench("PPO", ONE_PASS | UNSCALED) as run:
        future = run.start(repeat, **COUNTER)
        batches = run.spy()
        flush(run, future)
    assert [(t[2], *t[4:]) for t in trained(batches)] == [
        (0, 0.0, 0, 0, 5, False),
        (5, 1.0, 0, 0, 7, True),
    ]


def endless(client, count=1):
    episodes = [client.start_episode() for _ in range(count)]
    for step in itertools.count():
        client.act(episodes, [[0, number, step] for number in range(count)], [step > 0] * count)


def test_an_episode_that_never_ends_trains_by_chunks():
    with bench("IMPALA", {"train_batch_size": 500, "rollout_fragment_length": 25}) as run:
        run.start(endless, 10, **COUNTER)
        before, batches = run.weights(), run.spy()
        line = run.train_until(lambda line: line["env_steps"] > 2000)
        assert line["episode_return_mean"] is None
        assert "No episode has ended" in run.trainer.status()["notes"][0]
        assert any((value != before[name]).any() for name, value in run.weights().items())
    # However many lanes there are, each chunk has the full length.
    ends = np.flatnonzero(~batches[-1]["default_policy"]["loss_mask"])
    assert set(np.diff(ends)) == {26}


class Lavish(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation + 1e5, 1000.0, *rest


@pytest.mark.parametrize("own_filter", [False, True])
def test_evaluation_episodes_leave_no_trace_in_training(own_filter, tmp_path):
    config = preset_config("PPO")
    if own_filter:
        config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter())
    with bench(config, {"normalize_observations": not own_filter}) as run:
        evaluator = run.start(play_env, Lavish(1), 10, None, False, **COUNTER)
        run.start(play_env, Counter(0), **COUNTER)
        batches = run.spy()
        line = run.train_until(lambda line: line["evaluation"].get("episodes") == 10)
        policy_set = run.trainer.algorithm.env_runner.policy_set
    assert line["evaluation"]["episode_return_mean"] == 1000 * np.mean(
        [counter.length(episode) for episode in range(10)]
    )
    assert evaluator.done()
    assert line["episode_return_mean"] < 100
    assert max(batch["default_policy"]["rewards"].max() for batch in batches) < 100
    if own_filter:
        filters = policy_set.pipelines["default_policy"].to_module.connectors[0]._filters
        mean = filters[None].running_stats.mean
    else:
        mean = policy_set.policies["default_policy"].observations.get_state()["0/mean"]
    assert mean[0] == 0


def test_evaluate_takes_the_next_episodes_and_plays_them_greedily(tmp_path):
    log = []
    with bench("PPO") as run:
        run.start(play_env, Counter(0), None, log, **COUNTER)
        trained_episodes = run.trainer.train()["episodes"]
        run.trainer.save(tmp_path)
        started = int(log[-1][0][1]) + 1
        result = run.trainer.evaluate(episodes=4)
        assert run.trainer.status()["episodes"] <= trained_episodes + 1
    policy = load_policy(tmp_path)

    def greedy_mean(first):
        steps = [step for step in log if first <= step[0][1] < first + 4]
        greedy = all(action == policy.act(before) for before, action, *_ in steps)
        return sum(step[2] for step in steps) / 4 if greedy else None

    assert result["episodes"] == 4
    # The next episode's first observation may already have been waiting as training.
    assert result["episode_return_mean"] in (greedy_mean(started), greedy_mean(started + 1))


class Thrust(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(300, 500, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        observation = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return observation, 0.0, bool(observation[0] > 0.8), False, {}


@pytest.mark.parametrize("algo", ["PPO", "SAC"])
def test_actions_span_their_box_and_a_saved_policy_gives_the_same(algo, tmp_path):
    explored, greedy = [], []
    with bench(algo, {"lr": 0.02}) as run:
        run.start(play_env, Thrust(), None, explored, **spaces_of(Thrust))
        run.train_until(lambda line: line["env_steps"] > 200)
        run.trainer.save(tmp_path)
        run.serve_until(run.start(play_env, Thrust(), 3, greedy, False, **spaces_of(Thrust)))
    actions = np.array([step[1] for step in explored])
    assert 300 <= actions.min() < 330
    assert 470 < actions.max() <= 500
    policy = load_policy(tmp_path)
    for before, action, *_ in greedy:
        np.testing.assert_allclose(policy.act(before), action, rtol=1e-5)


def test_before_any_update_the_ratio_of_a_wide_gaussian_is_one():
    with bench("PPO", {**ONE_PASS, "normalize_observations": True}) as run:
        run.start(play_env, Thrust(), **spaces_of(Thrust))
        module = run.learner.module["default_policy"]
        module.policy_head.log_std.data.fill_(2.0)
        run.trainer.algorithm.send_weights()
        run.trainer.reset_config({"lr": 0})
        batches = run.spy()
        run.trainer.train()
    batch = tree.map_structure(torch.tensor, batches[0]["default_policy"])
    logits = module.forward_train(batch)["action_dist_inputs"]
    logp = module.get_train_action_dist_cls().from_logits(logits).logp(batch["actions"])
    assert batch["actions"].abs().max() > 3
    ratio = (logp - batch["action_logp"]).exp()[batch["loss_mask"]]
    np.testing.assert_allclose(ratio.detach(), 1, atol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_loss_that_overflows_ends_the_run():
    with bench("PPO", {"lr": 1e30, "vf_clip_param": np.inf}) as run:
        run.start(play_env, Counter(), **COUNTER)
        with pytest.raises(TrainingDiverged, match="Lower the learning rate"):
            run.train_until(lambda line: line["iteration"] == 20)


def test_lstm_states_follow_each_lane_and_clear_at_each_episode():
    chunks, collect = chunk_collector()
    woken = threading.Event()

    def idle(client):
        with client.start_episode() as episode:
            episode.act([7, 0, 0])
            episode.act([7, 0, 1])
            woken.wait()
            episode.act([7, 0, 2])
            episode.end([7, 0, 3], 0, terminated=True)

    settings = {"lr": 0, "model": {"use_lstm": True, "max_seq_len": 4, "vf_share_layers": True}}
    with bench(preset_config("PPO", on_sample_end=collect), settings) as run:
        sleeper = run.start(idle, **COUNTER)
        run.start(play_env, Counter(0), **COUNTER)
        run.train_until(lambda _: any(c["observations"][0, 0] == 7 for c in chunks))
        run.trainer.train()
        woken.set()
        run.train_until(lambda _: any(c["observations"][-1].tolist() == [7, 0, 3] for c in chunks))
        encoder = run.trainer.algorithm.env_runner.module.encoder
    assert sleeper.done()
    lanes = {}
    for chunk in chunks:
        lanes.setdefault(chunk["id"], []).append(chunk)
    assert any(len(parts) > 1 and parts[0]["observations"][0, 0] == 7 for parts in lanes.values())
    for parts in lanes.values():
        observations = np.concatenate([part["observations"][:-1] for part in parts])
        states = np.concatenate([part["outputs"]["state_out"]["h"] for part in parts])
        unrolled, _ = encoder.lstm(encoder(torch.tensor(observations)))
        np.testing.assert_allclose(states, unrolled.detach(), atol=1e-5)


def test_slow_simulators_and_slow_updates_lose_nothing():
    log = []
    config = preset_config("PPO", on_train_result=lambda **_: time.sleep(0.3))
    with bench(config.env_runners(sample_timeout_s=0.001), ONE_PASS) as run:
        future = run.start(play_env, Slow(Counter(), 0.02), 8, log, **COUNTER)
        batches = run.spy()
        run.trainer.train()
        flush(run, future)
    assert trained(batches) == happened(log)


def test_a_silent_client_holds_nobody_up_and_the_status_names_it(monkeypatch):
    monkeypatch.setattr(status, "_IDLE_S", 0.2)
    woken = threading.Event()

    def stall(client):
        client.start_episode().act([1, 0, 0])
        woken.wait()

    with bench("PPO") as run:
        run.start(stall, name="sleepy", **COUNTER)
        run.start(play_env, Counter(0), **COUNTER)
        try:
            run.train_until(
                lambda _: "sleepy has sent nothing" in str(run.trainer.status()["notes"])
            )
        finally:
            woken.set()


DOOMED = """
import sys, threading, bridge_client
from sims.counter import ACTION_SPACE, OBSERVATION_SPACE
client = bridge_client.connect(sys.argv[1], observation_space=OBSERVATION_SPACE, action_space=ACTION_SPACE)
episode = client.start_episode()
for step in range(4):
    episode.act([5, 0, step], 1.0 if step else 0.0)
print("stuck", flush=True)
threading.Event().wait()
"""  # noqa: E501


def test_the_steps_of_a_killed_client_train_as_a_truncated_episode():
    chunks, collect = chunk_collector()
    with bench(preset_config("PPO", on_sample_end=collect)) as run:
        with Process(sys.executable, "-c", DOOMED, run.trainer.address) as doomed:
            run.trainer.algorithm.env_runner.sampler.run(lambda: "stuck" in doomed.output)
        wait_until(lambda: not run.trainer.status()["clients"], "the server to notice")
        run.start(play_env, Counter(0), **COUNTER)
        line = run.trainer.train()
    (chunk,) = [chunk for chunk in chunks if chunk["observations"][0, 0] == 5]
    assert chunk["observations"][:, 2].tolist() == [0, 1, 2, 3]
    assert chunk["ending"] == (False, True)
    assert line["episodes"] == sum(any(chunk["ending"]) for chunk in chunks) - 1


def test_a_silent_client_does_not_hold_up_an_evaluation(monkeypatch):
    monkeypatch.setattr("bridge_server.sampling.evaluation.STALLED_S", 0.2)
    answered, woken = threading.Event(), threading.Event()

    def stall(client):
        client.start_episode().act([1, 0, 0])
        answered.set()
        woken.wait()

    def after_it(client):
        answered.wait()
        play_env(client, Counter())

    with bench("PPO") as run:
        run.start(stall, **COUNTER)
        run.start(after_it, **COUNTER)
        try:
            assert run.trainer.evaluate(3)["episodes"] == 3
        finally:
            woken.set()


def test_a_periodic_evaluation_gives_up_on_an_episode_that_never_ends(monkeypatch, caplog):
    monkeypatch.setattr(trainer, "_LONGEST_EPISODE", 20)
    with bench("PPO", {"evaluation_interval": 1}) as run:
        run.start(endless, **COUNTER)
        assert run.trainer.train()["evaluation"]["episodes"] == 0
    assert "Only 0 of 10 evaluation episodes ended" in caplog.text


def test_a_mask_at_a_time_limit_reaches_the_target():
    with bench("DQN", {"n_step": 1}) as run:
        run.adapter("gym", f"{__name__}:Narrow")
        batches = run.spy()
        run.trainer.train()
    assert {tuple(mask) for mask in batches[-1]["default_policy"]["next_action_mask"]} == {(1, 0)}


class Narrow(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, **_):
        return 0, {"action_mask": [1, 1]}

    def step(self, action):
        return 1, 0.0, False, True, {"action_mask": [1, 0]}


def test_the_largest_float_as_no_reading_harms_neither_network_nor_normaliser():
    def lidar(client):
        episode = client.start_episode(train=False)
        return episode.act(np.full(64, np.finfo(np.float32).max))

    space = spaces.Box(0, np.inf, (64,))
    with bench("DQN") as run:
        future = run.start(lidar, observation_space=space, action_space=spaces.Discrete(2))
        assert run.serve_until(future) in (0, 1)
    normalize = ObservationMap(spaces.Box(0, np.inf), normalize=True, frame_stack=1)
    for values in ([[1], [3]], [[3e38]]):
        (scaled,) = normalize(range(len(values)), [np.float32(values)], learn=True)
    assert scaled == 10
    assert normalize.get_state()["0/mean"] == 2


@pytest.mark.parametrize(
    ("env", "envs"), [("CartPole-v1", 1), ("CartPole-v1", 3), ("Pendulum-v1", 3)]
)
def test_numpy_explores_as_rllibs_connectors_do(env, envs):
    def gather(**callbacks):
        chunks, collect = chunk_collector()
        with bench(preset_config("PPO", on_sample_end=collect, **callbacks)) as run:
            run.adapter("gym", env, num_envs=envs)
            run.train_until(lambda line: line["iteration"] == 2)
            actor = run.trainer.algorithm.env_runner.policy_set.actors["default_policy"]
            assert callbacks or actor._numpy_policy
        return [{**chunk, "id": 0, "agent": 0, "policy": 0} for chunk in chunks]

    close = functools.partial(np.testing.assert_allclose, atol=1e-4)
    tree.map_structure(close, gather(), gather(on_episode_end=lambda **_: None))


def test_under_serve_an_agent_with_no_policy_ends_one_call_and_not_the_server(tmp_path):
    roles = {"roles": {"player": (COUNTER["observation_space"], COUNTER["action_space"])}}
    config = preset_config("PPO").multi_agent(
        policies=["only"], policy_mapping_fn=lambda agent, _: {"known": "only"}[agent]
    )

    def play(client, agent):
        episode = client.start_episode()
        episode.join(agent)
        return episode.act({agent: [0, 0, 0]})

    with bench(config) as run:
        run.serve_until(run.start(play, "known", **roles))
        run.trainer.save(tmp_path / "saved")
    listener = Listener("127.0.0.1:0")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(serve, tmp_path / "saved", listener, config)
        try:
            with bridge_client.connect(listener.address, **roles) as client:
                with pytest.raises(bridge_client.InvalidData, match="'stranger' has no policy"):
                    play(client, "stranger")
                assert play(client, "known")["known"] in (1, 2, 3)
        finally:
            listener.close(finished=True)
