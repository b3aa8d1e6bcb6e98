"""Runners as real Ray actors. They are slow to start, so most of these tests share a pair."""

import contextlib
import copy
import itertools
import logging
import secrets
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pyarrow.parquet
import pytest
import ray
import torch
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter

import bridge_client
from bridge_server import BridgeTrainable, ConfigError, Trainer
from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.remote import link, running_stats
from bridge_server.rllib.setup import cluster
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.live_settings import on_each_learner
from bridge_server.transport.runner_plan import RunnerPlan
from tests.support.harness import LOCAL, SIMULATORS, TINY, bench, preset_config, spaces_of
from tests.support.processes import alive, free_address, wait_until
from tests.support.wire import CHOICE, VECTOR, RawClient, raw_hello

TOKEN = secrets.token_hex(16)
LENGTH = 5


@pytest.fixture(scope="module", autouse=True)
def _own_ray():
    ray.shutdown()
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("runners")


@pytest.fixture(scope="module")
def trainer(folder):
    settings = {**TINY["PPO"], "train_batch_size": 64, "lr": 0.01, "normalize_observations": True}
    options = {"listen": LOCAL, "seed": 0, "token": TOKEN, "record": folder / "episodes"}
    with Trainer("PPO", settings, runners=2, **options) as made:
        yield made


@pytest.fixture
def sims(trainer):
    wait_until(lambda: all(own["pid"] for own in trainer.status()["runners"]), "both runners")
    with ThreadPoolExecutor(8) as pool:
        started = Sims(trainer, pool)
        try:
            yield started
        finally:
            started.stop()
    wait_until(lambda: not trainer.status()["clients"], "the simulators' leaving")


class Sims:
    """Each observes its own number, and earns the `pay` of the options at each step."""

    def __init__(self, trainer, pool):
        self.steps, self.pay, self.released = Counter(), {}, set()
        self._trainer, self._pool, self._clients = trainer, pool, []
        self._stopping = threading.Event()

    def start(self, number, address=None, length=LENGTH, **options):
        self._pool.submit(self._play, number, address or self._trainer.address, length, options)

    def start_on_each_runner(self, *numbers, **options):
        for number, runner in zip(numbers, self._trainer.status()["runners"], strict=False):
            self.start(number, runner["address"], **options)
        wait_until(lambda: self._trainer.status()["clients"] == len(numbers), "the simulators")

    def stop(self):
        self._stopping.set()
        for client in self._clients:
            client.close()

    def _play(self, number, address, length, options):
        spaces = {"observation_space": VECTOR, "action_space": CHOICE}
        try:
            client = bridge_client.connect(
                address, **spaces, token=TOKEN, timeout_s=None, **options
            )
            self._clients.append(client)
            while not self._stopping.is_set():
                with client.start_episode() as episode:
                    pay = self.pay[number] = episode.options.get("pay", 1.0)
                    for step in range(length):
                        episode.act([number, step, 0, 0], pay)
                        self.steps[number] += 1
                        self._stopping.wait(0.002)
                    episode.end([number, length, 0, 0], pay, terminated=True)
        except bridge_client.ServerStopped:
            self.released.add(number)
        except Exception as error:
            if not self._stopping.is_set():
                self._trainer._hub.fail(error)


def train_until(trainer, condition):
    for _ in range(500):
        if condition(line := trainer.train()):
            return line
    raise AssertionError(f"Not reached: {line}")


def assert_balanced(steps):
    spent = steps["trained"] + steps["queued"] + steps["evaluation"]
    assert steps["received"] == spent + sum(steps["dropped"].values())
    assert steps["queued"] >= 0


def assert_acts_as_the_learner(trainer):
    """Both runners chose their latest actions with the weights that the learner has now."""
    algorithm, chunks = trainer.algorithm, []
    # A copy, since the learner's scales follow what is sampled here.
    module = copy.deepcopy(algorithm.learner_group._learner.module["default_policy"])
    while len({round(chunk.get_observations(0)[0]) for chunk in chunks}) < 2:
        sampled = algorithm.env_runner.sample()
        chunks += [chunk for chunk in sampled if not chunk.custom_data.get("off_policy")]
    for chunk in chunks:
        outputs = module.forward_inference({"obs": torch.tensor(chunk.get_observations()[:-1])})
        logits = chunk.get_extra_model_outputs("action_dist_inputs")
        np.testing.assert_allclose(logits, outputs["action_dist_inputs"].detach(), atol=1e-4)


def test_clients_go_to_the_least_loaded_runner_and_return_to_their_own(trainer, sims):
    def redirect(hello):
        with RawClient(trainer.address, [("authorization", f"Bearer {TOKEN}")]) as raw:
            return raw.greet(hello).redirect

    sims.start_on_each_runner(1)
    ports = [":" + own["address"].rpartition(":")[2] for own in trainer.status()["runners"]]
    hello = raw_hello(version={"major": 1, "minor": 1})
    # After the first call, the two are loaded alike.
    assert [redirect(hello) for _ in range(3)] == [ports[1]] * 3


def test_runners_follow_the_weights_and_share_a_normaliser(trainer, sims, folder):
    sims.start_on_each_runner(-4, 4)
    train_until(trainer, lambda _: min(sims.steps[-4], sims.steps[4]) > 200)
    assert_acts_as_the_learner(trainer)
    trainer.save(folder / "checkpoint")
    status = trainer.status()
    assert_balanced(status["steps"])
    assert sorted(own["runner"] for own in status["simulators"]) == [0, 1]
    saved = read_checkpoint(folder / "checkpoint").tensors["normalizers"]
    mean, variance = (saved[f"default_policy/0/{name}"][0] for name in ("mean", "variance"))
    # Either runner alone has seen only one value there.
    assert abs(mean) < 3.9
    assert variance + mean**2 == pytest.approx(16, rel=0.05)
    rows = status["env_steps"] * (LENGTH + 1) / LENGTH
    assert saved["default_policy/0/count"] == pytest.approx(rows, rel=0.05)

    trainer.train()
    trainer.load_state(read_checkpoint(folder / "checkpoint"))
    assert_acts_as_the_learner(trainer)


def test_an_evaluation_is_shared_out_and_not_trained_on(trainer, sims):
    sims.start_on_each_runner(1, 2)
    before = trainer.status()["steps"]["evaluation"]
    result = trainer.evaluate(5)
    assert (result["episodes"], result["episode_return_mean"]) == (5, LENGTH)
    steps = trainer.status()["steps"]
    assert steps["evaluation"] - before >= 5 * LENGTH
    assert_balanced(steps)


def test_an_evaluation_does_not_make_the_next_batch_grow(trainer, sims):
    sims.start_on_each_runner(1, 2, length=200)
    trainer.train()
    before = trainer.train()
    assert trainer.evaluate(2)["episode_len_mean"] == 200
    after = trainer.train()
    assert 64 <= after["steps"]["trained"] - before["steps"]["trained"] < 2 * 64
    assert_balanced(after["steps"])


@pytest.mark.parametrize(
    "mode", [{"inference_mode": "local"}, {"action_deadline_s": 1.0, "fallback_action": 0}]
)
def test_one_client_that_never_waits_trains_beside_an_idle_runner(trainer, sims, mode):
    before = trainer.status()["steps"]["trained"]
    sims.start(5, **mode)
    line = train_until(trainer, lambda line: line["steps"]["trained"] > before + 400)
    assert_balanced(line["steps"])
    assert sims.steps[5] > 200
    assert trainer.evaluate(2)["episodes"] == 2


def test_a_frozen_runner_holds_up_nobody_and_is_replaced(trainer, sims, monkeypatch, caplog):
    sims.start(6)
    train_until(trainer, lambda _: sims.steps[6] and trainer.status()["clients"])
    status = trainer.status()
    index = status["simulators"][0]["runner"]
    sims.start(7, status["runners"][1 - index]["address"])
    trainer.reset_config({"options.pay": 2.0})
    train_until(trainer, lambda _: sims.pay.get(6) == sims.pay.get(7) == 2.0)

    frozen = psutil.Process(status["runners"][index]["pid"])
    frozen.suspend()
    try:
        for _ in range(3):
            assert_balanced(trainer.train()["steps"])
        assert trainer.status()["runners"][index]["restarts"] == 0
        with monkeypatch.context() as patch:
            patch.setattr(link, "SILENCE_S", 5.0)
            wait_until(lambda: trainer.status()["runners"][index]["restarts"], "its loss")
        wait_until(lambda: not alive([frozen]), "its end")
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            frozen.kill()
    moved = sims.steps[6] + 20
    line = train_until(trainer, lambda _: sims.steps[6] > moved)
    assert_balanced(line["steps"])
    assert f"Runner {index} was lost" in caplog.text

    address = wait_until(lambda: trainer.status()["runners"][index]["address"], "a new runner")
    sims.start(-7, address)
    train_until(trainer, lambda _: sims.steps[-7] > 20)
    assert sims.pay[-7] == 2.0
    assert_acts_as_the_learner(trainer)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_policy_that_overflows_on_a_runner_goes_back(trainer, sims):
    sims.start_on_each_runner(-9, 9)  # Far enough apart to tell once they are normalised.
    trainer.train()
    (learner,) = on_each_learner(trainer.algorithm, lambda learner: learner)
    module = learner.module["default_policy"]
    module.encoder.mlp.layers[0].bias.data.fill_(1e30)
    module.policy_head.output.weight.data.fill_(3e38)
    trainer.algorithm.send_weights()
    assert trainer.train()["rollbacks"] == 1
    assert_acts_as_the_learner(trainer)


def test_the_end_leaves_a_recording_and_no_process_or_trace_of_the_token(trainer, sims, folder):
    sims.start_on_each_runner(8, 9)
    train_until(trainer, lambda _: min(sims.steps[8], sims.steps[9]) > 20)
    trainer.save(folder / "checkpoint")
    status = trainer.status()
    runners = [psutil.Process(own["pid"]) for own in status["runners"]]
    for process in alive(psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            assert TOKEN not in " ".join([*process.cmdline(), *process.environ().values()])
    trainer.close()
    wait_until(lambda: sims.released == {8, 9}, "word of the run's end")
    wait_until(lambda: not alive(runners), "the runners' end")

    logs = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
    files = [path for top in (logs, folder) for path in top.rglob("*") if path.is_file()]
    assert any(path.name.startswith("worker-") for path in files)
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in repr(status) + repr(trainer._listener.plan)
    tables = map(pyarrow.parquet.read_table, (folder / "episodes").glob("*.parquet"))
    seen = {row[0] for table in tables for row in table["observation"].to_pylist()}
    assert seen >= {8, 9}


def count_episode(*, metrics_logger, env_runner, **_):
    (module,) = env_runner.policy_set.module.values()
    metrics_logger.log_value("epsilon", module.epsilon_schedule.update(0), window=1)


def assert_guards_and_counts_from_the_start(trainer, ca, own):
    """To be called before the algorithm is built."""
    options = {**spaces_of(gymnasium.make("CartPole-v1")), "token": TOKEN, "tls_ca": ca}
    address = wait_until(lambda: trainer.status()["runners"][0]["address"], "the runner")
    with pytest.raises(bridge_client.ServerUnavailable, match="want a client certificate"):
        bridge_client.connect(address, **options, timeout_s=0)
    with pytest.raises(bridge_client.BridgeError, match="token is missing or wrong"):
        bridge_client.connect(address, **options | {"token": "wrong"}, **own)
    client = bridge_client.connect(trainer.address, **options, **own)
    with ThreadPoolExecutor(1) as pool, contextlib.closing(client):
        # Its second action completes a step, and then it waits for the algorithm.
        episode = client.start_episode()
        pool.submit(lambda: [episode.log_action([0.0] * 4, 0) for _ in range(2)])
        (busy,) = wait_until(
            lambda: [each for each in trainer.status()["simulators"] if each["steps"]], "its step"
        )
        assert busy["runner"] == 0
        assert trainer.algorithm
        wait_until(lambda: trainer.status()["steps"]["queued"] == 1, "the early step's count")


def test_launched_simulators_tls_connectors_callbacks_and_live_settings(
    tmp_path,
    caplog,
    monkeypatch,
    pem,
):
    ca = pem("ca")["tls_cert"]
    monkeypatch.chdir(ca.parent)  # A runner must find the server's files by their relative paths.
    caplog.set_level(logging.INFO, "bridge_server")
    config = preset_config("DQN", on_episode_end=count_episode)
    config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter())
    sim = "echo copy $BRIDGE_SIM_INDEX has $BRIDGE_TOKEN; exec bridge-client gym CartPole-v1"
    sim += " --tls-ca ca.pem --tls-cert client.pem --tls-key client.key"
    port = int(free_address().rpartition(":")[2])
    options = {"listen": LOCAL, "sim": sim, "token": TOKEN, "runner_port": port}
    options |= {"tls_ca": "ca.pem", "tls_cert": "server.pem", "tls_key": "server.key"}
    with Trainer(config, runners=1, **options) as trainer:
        assert_guards_and_counts_from_the_start(trainer, ca, pem("client"))
        train_until(trainer, lambda line: line["learner"])
        trainer.reset_config({"epsilon": 0.25})
        line = train_until(trainer, lambda line: line.get("custom", {}).get("epsilon") == 0.25)
        trainer.save(tmp_path / "checkpoint")
        (runner,) = trainer.status()["runners"]
        family = psutil.Process(runner["pid"]).children(recursive=True)
    assert runner["address"] == f"127.0.0.1:{port}"
    assert family
    assert not alive(family)
    assert "runner 0 | simulator 0 | copy 0 has [token]" in caplog.text
    saved = read_checkpoint(tmp_path / "checkpoint")
    (state,) = saved.content["connectors"]["default_policy"].values()
    assert dict(state[0]["mapping"])["count"] >= line["env_steps"]


def holding_a_lock(config):
    lock = threading.Lock()
    return config.callbacks(on_sample_end=lambda **_: lock.locked())


def with_a_batch_for_one(config):
    config._train_batch_size_per_learner = None
    return config.training(train_batch_size=32, minibatch_size=32)


@pytest.mark.parametrize(
    ("algo", "edit", "reason"),
    [
        ("SAC", lambda config: config, "SAC has several losses"),
        ("QMIX", lambda config: config, "QMIX must sample and learn in one process"),
        ("PPO", with_a_batch_for_one, "minibatch_size: 32 is more than"),
        ("PPO", holding_a_lock, "cannot be pickled"),
        ("PPO", lambda config: config.learners(num_learners=4096), "need 4096 CPUs"),
        ("PPO", lambda config: config.learners(custom_resources_per_learner={"TPU": 1}), "TPUs"),
    ],
    ids=itertools.count(),
)
def test_an_own_config_whose_learners_cannot_be_had_trains_with_one(algo, edit, reason, caplog):
    config = edit(preset_config(algo).learners(num_learners=2))
    cluster.reach_ray(None)  # Or it would start one with room for any number.
    with bench(config) as run:
        run.adapter(*SIMULATORS[algo])
        run.train_until(lambda line: line["learner"])
        assert run.trainer.algorithm.learner_group.is_local
        run.trainer.reset_config({"options.pay": 2})
    (warning,) = [text for text in caplog.messages if text.startswith("One learner trains")]
    assert reason in warning


def test_an_own_config_keeps_the_learners_that_can_work():
    assert ConfigBuilder(preset_config("PPO").learners(num_learners=2)).config.num_learners == 2
    loose = preset_config("PPO").learners(num_learners=None, num_gpus_per_learner=False)
    assert ConfigBuilder(loose).config.num_learners == 0


class Remembering(ConnectorV2):
    def __call__(self, *, batch, **_):
        return batch

    def get_state(self, *_, **__):
        return {"calls": 0}


def test_a_connector_with_a_state_of_its_own_is_refused():
    config = preset_config("PPO").env_runners(env_to_module_connector=lambda *_: Remembering())
    with Trainer(config, listen=LOCAL) as trainer, RawClient(trainer.address) as raw:
        raw.greet()
        with pytest.raises(ConfigError, match="the connector Remembering has a state"):
            running_stats.require_shareable(trainer.algorithm.env_runner.policy_set)


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("QMIX", {"runners": 1}, "--runners: QMIX must sample and learn in one process"),
        ("PPO", {"runners": -1}, "--runners: expected a whole number from 0, got -1"),
        ("PPO", {"runners": "2"}, "--runners: expected a whole number"),
        ("PPO", {"runner_port": 9901}, "--runners, which is not given"),
        ("PPO", {"runners": 2, "runner_port": 65535}, "the first of 2 ports"),
        ("PPO", {"runners": 2, "runner_port": 9899, "listen": "9900"}, "runner 1 the port 9900"),
        ("PPO", {"runners": 1, "ray_address": "ray://127.0.0.1:1"}, "on a node of the cluster"),
        ("PPO", {"runners": 1, "ray_address": "head"}, "expected HOST:PORT of the cluster's head"),
        ("PPO", {"runners": 1, "ray_address": free_address()}, "cannot join a Ray cluster at 127"),
        ("PPO", {"settings": {"num_learners": 1.5}}, "num_learners: expected a whole number"),
        ("PPO", {"settings": {"num_gpus_per_learner": -1}}, "expected a number from 0"),
        ("QMIX", {"settings": {"num_learners": 1}}, "num_learners: QMIX must sample and learn"),
        ("SAC", {"settings": {"num_learners": 2}}, "SAC has several losses"),
    ],
    ids=itertools.count(),
)
def test_what_cannot_work_is_refused_by_name(algo, options, message):
    ray.shutdown()
    with pytest.raises(ConfigError, match=message):
        Trainer(algo, **{"listen": LOCAL, **options})


def test_a_tune_trial_refuses_runners():
    with pytest.raises(ConfigError, match="runners: it is for training"):
        BridgeTrainable({"listen": LOCAL, "runners": 2})


def test_a_gpu_that_is_not_there_is_named():
    settings = {"num_gpus_per_learner": 1, "local_gpu_idx": 99}
    with Trainer("PPO", settings, listen=LOCAL) as trainer:
        with RawClient(trainer.address) as raw:
            raw.greet()
        with pytest.raises(ConfigError, match="num_gpus_per_learner: the learner needs GPU 99"):
            trainer.train()


@pytest.mark.parametrize(
    ("host", "node", "listens", "redirect"),
    [
        ("127.0.0.1", None, "127.0.0.1:9903", ":9903"),
        ("127.0.0.1", "10.0.0.2", "127.0.0.1:9903", None),
        ("0.0.0.0", "10.0.0.2", "0.0.0.0:9903", "10.0.0.2:9903"),
        ("10.0.0.1", None, "10.0.0.1:9903", ":9903"),
        ("10.0.0.1", "10.0.0.2", "10.0.0.2:9903", "10.0.0.2:9903"),
    ],
)
def test_a_runner_is_never_more_open_than_its_server(host, node, listens, redirect):
    plan = RunnerPlan(3, None, 9901, host)
    assert (plan.listen_address(2, node), plan.redirect_address(9903, node)) == (listens, redirect)


@given(st.lists(st.integers(0, 40), min_size=3, max_size=3), st.sampled_from([0.0, 1e6]))
def test_merged_moments_are_those_of_all_the_rows(sizes, centre):
    def of(*parts):
        rows = np.concatenate(parts)
        if not len(rows):
            return running_stats.RunningStats(0, np.zeros(2), np.ones(2))
        return running_stats.RunningStats(len(rows), rows.mean(0), rows.var(0))

    chance = np.random.default_rng(0)
    shared, ours, theirs = (centre + chance.normal(n, 1, (size, 2)) for n, size in enumerate(sizes))
    merged = of(shared, ours).plus(of(shared), of(shared, theirs))
    for found, expected in zip(merged, of(shared, ours, theirs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
