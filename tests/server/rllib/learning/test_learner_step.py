"""The fast update is RLlib's, and PPO corrects for steps that it did not choose."""

import copy
import inspect
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
import tree
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.learner.learner import Learner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from bridge_server.policy.actions import NEVER
from bridge_server.rllib.algorithms.ppo import MOST_WEIGHT
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.adam import FusedAdam
from bridge_server.rllib.learning.columnar import as_tensors, columns_of
from bridge_server.rllib.learning.learners import FastLearner
from bridge_server.rllib.models.modules import IMITATION
from tests.support.harness import SIMULATORS, TINY, bench, preset_config
from tests.support.own_parts import Named, gearbox
from tests.support.processes import ROOT

CARTPOLE, PENDULUM = ("gym", "CartPole-v1"), ("gym", "Pendulum-v1")
CROWD = ("pettingzoo", "sims.crowd:Crowd")
MASKED_DICT = ("gym", f"{Named.__module__}:Named")
LSTM = {"model.use_lstm": True, "model.max_seq_len": 4, "model.lstm_cell_size": 8}
EPOCHS = {"num_epochs": 3, "minibatch_size": 24, "shuffle_batch_per_epoch": True}
EVERY_TERM = {"use_kl_loss": True, "entropy_coeff": 0.05, "vf_clip_param": 50, "grad_clip": 0.5}
TWO_LAYERS = {
    "model.fcnet_hiddens": [9, 7],
    "model.fcnet_activation": "relu",
    "model.value_scale": 3,
}
DEEPER = {"model.fcnet_use_layernorm": True, "model.head_fcnet_hiddens": [5]}
MIXED = ("gym", f"{__name__}:mixed")


def mixed():
    """Its action has choices of unequal counts between two Boxes."""
    box = gymnasium.spaces.Box(-1, 1, (2,))
    space = gymnasium.spaces.Tuple([box, gymnasium.spaces.MultiDiscrete([2, 4]), box])
    return gymnasium.wrappers.TransformAction(short_pendulum(), lambda own: own[0][:1], space)


def two_torques():
    space = gymnasium.spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformAction(short_pendulum(), lambda own: own[:1] + own[1], space)


def sample(run, simulator):
    """Chunks of weights that have moved from their start, and of some that are cut."""
    run.adapter(*simulator, num_envs=3)
    run.train_until(lambda line: line["iteration"] == 2)
    return run.trainer.algorithm.env_runner.gather_batch(90).chunks


def figures(results):
    """An update's metrics, without those of time, of connectors and of earlier updates."""
    root = MetricsLogger(root=True)
    root.aggregate([results])
    flat = {"/".join(map(str, path)): own for path, own in tree.flatten_with_path(root.compile())}
    left_out = ("throughput", "connector", "parameters")
    return {name: own for name, own in flat.items() if not any(w in name for w in left_out)}


def update(run, chunks=None, batches=None, **options):
    """As the training loops do it. Returns the learner's results."""
    algorithm, results = run.trainer.algorithm, []
    if chunks is None:
        return algorithm.fit(copy.deepcopy(batches), 32, **options)[0]
    algorithm.publish = results.extend
    algorithm.learn(copy.deepcopy(chunks), timesteps={}, **options)
    del algorithm.publish
    return results[0]


def both_updates(run, **arguments):
    """Updates from one state, by the fast path and by RLlib's: weights and metrics for each."""
    learner, found = run.learner, []
    assert learner.fast
    changing = ("curr_kl_coeffs_per_module", "curr_log_alpha")
    tensors = [own for name in changing for own in getattr(learner, name, {}).values()]
    values = [own.detach().clone() for own in tensors]
    state = copy.deepcopy(learner.get_state(not_components="metrics_logger"))
    for learner.fast in (True, False):
        learner.set_state(copy.deepcopy(state) | {"weights_seq_no": 0})
        learner._weights_seq_no, learner.metrics = 7, MetricsLogger()
        for own, value in zip(tensors, values, strict=True):
            own.data.copy_(value)
        np.random.seed(0)
        torch.manual_seed(0)
        for module in learner.module.values():
            module.generator.manual_seed(0)
        vars(learner).pop("closed_forms", None)
        results = update(run, **arguments)
        found.append((run.weights(), figures(results)))
    return found


def assert_same_update(run, **arguments):
    before = run.weights()
    (fast, fast_figures), (stock, stock_figures) = both_updates(run, **arguments)
    assert fast_figures.keys() == stock_figures.keys()
    for name, value in stock_figures.items():
        np.testing.assert_allclose(fast_figures[name], value, rtol=1e-3, atol=1e-5, err_msg=name)
    for name, value in stock.items():
        np.testing.assert_allclose(fast[name], value, atol=2e-5, err_msg=name)
    assert max(np.abs(value - before[name]).max() for name, value in stock.items()) > 5e-4


@pytest.mark.parametrize(
    ("algo", "simulator", "settings", "options"),
    [
        ("PPO", CARTPOLE, {}, EPOCHS),
        ("PPO", PENDULUM, {**EVERY_TERM, "model.vf_share_layers": True}, EPOCHS),
        ("PPO", PENDULUM, {**EVERY_TERM, "max_kl": 1e-6, "model.fcnet_activation": "elu"}, EPOCHS),
        ("PPO", PENDULUM, {"model.free_log_std": False, "model.log_std_clip_param": 0.01}, EPOCHS),
        ("PPO", MIXED, {**EVERY_TERM, **TWO_LAYERS, "vf_clip_param": 0.1, "lr": 0.01}, EPOCHS),
        ("PPO", MASKED_DICT, {"normalize_observations": True}, {"num_epochs": 2}),
        ("PPO", CARTPOLE, {**LSTM, **EVERY_TERM}, EPOCHS),
        ("PPO", CROWD, {"grad_clip": 0.01, "grad_clip_by": "value"}, EPOCHS),
        ("PPO", CROWD, {"policies_to_train": ["drone"]}, {"minibatch_size": 200}),
        ("PPO", CARTPOLE, DEEPER, EPOCHS),
        ("IMPALA", CARTPOLE, {}, {}),
        ("APPO", CROWD, {"use_kl_loss": True}, {"num_epochs": 3}),
    ],
)
def test_the_fast_update_of_chunks_is_rllibs(algo, simulator, settings, options):
    with bench(algo, settings) as run:
        chunks = sample(run, simulator)
        assert run.learner.takes_chunks == ("model.use_lstm" not in settings)
        assert_same_update(run, chunks=chunks, **options)


@pytest.mark.parametrize(
    ("simulator", "settings"),
    [
        (CARTPOLE, {"max_kl": 1e-9}),
        (PENDULUM, {**EVERY_TERM, "model.fcnet_activation": "elu", "model.free_log_std": False}),
        (MIXED, {**EVERY_TERM, **TWO_LAYERS, "model.head_fcnet_hiddens": [5], "clip_param": 0.01}),
        (MASKED_DICT, {**EVERY_TERM, "model.fcnet_hiddens": []}),
    ],
)
def test_ppos_gradients_in_closed_form_are_autograds(simulator, settings):
    """Adam's step hides a gradient's size, so this compares the gradients themselves."""
    with bench("PPO", {**settings, "lr": 0.01}) as run:
        chunks, learner, found = sample(run, simulator), run.learner, []
        update(run, chunks=chunks)  # So that the policy is no longer the one that sampled.
        batch = as_tensors(columns_of(chunks))
        learner.add_targets("default_policy", batch, off_policy=False)
        module = learner.module["default_policy"]
        assert learner.closed_forms
        arrays = tree.map_structure(np.asarray, batch)
        for backward, columns in ((type(learner).backward, arrays), (FastLearner.backward, batch)):
            losses = backward(learner, {"default_policy": columns})
            found.append({name: own.grad.clone() for name, own in module.named_parameters()})
            found[-1]["loss"] = torch.as_tensor(losses["default_policy"]).detach()
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


def drawn_batch(run):
    """The next batch that the replay loop gives its learner."""
    run.train_until(lambda line: line["learner"])
    return run.trainer.algorithm.draw()


@pytest.mark.parametrize("algo", ["DQN", "SAC", "CrossQ", "QMIX"])
def test_the_fast_update_of_a_replayed_batch_is_rllibs(algo):
    with bench(algo) as run:
        run.adapter(*SIMULATORS[algo], num_envs=2)
        assert_same_update(run, batches=drawn_batch(run))


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("SAC", {**DEEPER, "initial_alpha": 0.5, "normalize_returns": False, "n_step": 3}),
        ("SAC", {"twin_q": False, "model.free_log_std": True, "model.log_std_clip_param": 1e-3}),
        ("SAC", {"replay_buffer_config.type": "PrioritizedEpisodeReplayBuffer"}),
        ("CrossQ", {**DEEPER, "initial_alpha": 0.5, "policy_delay": 1, "target_entropy": 9}),
        ("CrossQ", {"tau": 1, "twin_q": False, "policy_delay": 1}),
        ("CrossQ", {"policy_delay": 1000}),
        ("CrossQ", {"imitation_half_life": 1}),
    ],
)
def test_the_soft_gradients_in_closed_form_are_autograds(algo, settings):
    """Adam's step hides a gradient's size, so this compares the gradients themselves."""
    with bench(algo, settings) as run:
        run.adapter("gym", f"{__name__}:two_torques", num_envs=2)
        batch, learner, found = as_tensors(drawn_batch(run)), run.learner, []
        learner.before_gradient_based_update(timesteps={})
        module = learner.module["default_policy"]
        if "imitation_half_life" in settings:
            batch["default_policy"][IMITATION] = torch.linspace(0, 2, 32)
        state = copy.deepcopy(module.state_dict())
        assert learner.closed_forms
        for backward in (type(learner).backward, FastLearner.backward):
            module.load_state_dict(state)
            module.generator.manual_seed(0)
            backward(learner, batch)
            named = [*module.named_parameters(), *learner.curr_log_alpha.items()]
            found.append({name: own.grad.clone() for name, own in named if own.grad is not None})
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-6)
    assert ("policy_head.output.weight" in found[0]) == (settings.get("policy_delay") != 1000)


def test_an_update_with_no_report_learns_the_same_and_its_steps_are_counted():
    with bench("DQN") as run:
        run.adapter(*CARTPOLE)
        batch, learner = drawn_batch(run), run.learner
        state = copy.deepcopy(learner.get_state()) | {"weights_seq_no": 0}
        assert update(run, batches=batch, report=False) == {}
        silent = run.weights()
        learner.set_state(state | {"metrics_logger": learner.metrics.get_state()})
        reported = figures(update(run, batches=batch))
        tree.map_structure(np.testing.assert_array_equal, silent, run.weights())
    assert reported["default_policy/num_module_steps_trained"] == 2 * 32


def test_a_gradient_of_nan_is_handled_as_rllib_does():
    with bench("PPO", {"model.vf_share_layers": True}) as run:
        chunks = sample(run, CARTPOLE)
        bias = run.learner.module["default_policy"].value_head.output.bias
        bias.register_hook(lambda gradient: gradient * torch.nan)
        assert_same_update(run, chunks=chunks, **EPOCHS)
        assert bias.isfinite().all()


@pytest.mark.filterwarnings("ignore:var")  # RLlib's explained variance, of one row.
@pytest.mark.parametrize("shared", [False, True])
def test_a_minibatch_with_no_real_step_is_passed_over(shared):
    with bench("PPO", {"minibatch_size": 1, "model.vf_share_layers": shared}) as run:
        run.adapter(*CARTPOLE)
        before = run.weights()
        assert not run.trainer.train().get("rollbacks")
        assert any((value != before[name]).any() for name, value in run.weights().items())


def test_episodes_may_hold_a_policy_that_is_not_trained():
    with bench("PPO", {"policies_to_train": ["drone"]}) as run:
        chunks, before = sample(run, CROWD), run.weights()
        run.learner.update(episodes=run.trainer.algorithm.env_runner.episodes_of(chunks))
        moved = [name for name, value in run.weights().items() if (value != before[name]).any()]
        assert run.learner.closed_forms
    assert {name.partition("/")[0] for name in moved} == {"drone"}


def test_a_build_looks_for_no_source_and_its_connectors_know_their_arguments(monkeypatch):
    monkeypatch.setattr(inspect, "getouterframes", None)
    with bench("PPO", {"gamma": 0.9}) as run:
        run.adapter(*CARTPOLE)
        estimation = internals.learner_connectors(run.learner)[-1]
    assert estimation.get_ctor_args_and_kwargs()[1]["gamma"] == 0.9


def test_settings_may_be_numpys_numbers():
    config = preset_config("PPO").training(vf_loss_coeff=np.float64(0.5))
    with bench(config) as run:
        run.adapter(*CARTPOLE)
        assert run.trainer.train()["learner"]["default_policy"]["vf_loss"] > 0
        assert run.learner.closed_forms


def test_a_module_gets_each_minibatch_as_a_dict():
    with bench("PPO", {"model.vf_share_layers": True, "minibatch_size": 16}) as run:
        run.adapter(*CARTPOLE)
        run.trainer.train()
        module, kinds = run.learner.module["default_policy"], set()
        forward = module.forward_train
        module.forward_train = lambda batch: kinds.add(type(batch)) or forward(batch)
        run.trainer.train()
    assert kinds == {dict}


def test_the_fast_adam_takes_torchs_steps():
    found = []
    for make in (FusedAdam, lambda parameters: torch.optim.Adam(parameters, fused=True)):
        torch.manual_seed(0)
        layer, unused = torch.nn.Linear(3, 2), torch.nn.Parameter(torch.ones(1))
        optimizer = make([*layer.parameters(), unused])
        for step in range(5):
            optimizer.param_groups[0]["lr"] = torch.tensor(0.1) if step % 2 else 0.01
            optimizer.zero_grad()
            layer(torch.randn(4, 3)).square().sum().backward()
            if make is FusedAdam:
                optimizer.descend(2.0**step)
            else:
                for parameter in layer.parameters():
                    parameter.grad /= 2**step
                optimizer.step()
        found.append([layer.state_dict(), optimizer.state_dict()["state"]])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU, and torch with CUDA.")
@pytest.mark.parametrize("algo", ["PPO", "DQN", "SAC", "CrossQ"])
def test_a_gpu_trains_and_its_checkpoint_resumes_with_and_without_one(algo, tmp_path):
    for gpus, restore in [(1, None), (1, tmp_path / "saved"), (0, tmp_path / "saved")]:
        with bench(algo, {"num_gpus_per_learner": gpus}, restore=restore) as run:
            run.adapter(*SIMULATORS[algo], num_envs=2)
            before = run.weights()
            run.train_until(lambda line: line["learner"])
            assert run.learner.fast
            assert {own.is_cuda for own in run.learner.module["default_policy"].parameters()} == {
                bool(gpus)
            }
            assert any((value != before[name]).any() for name, value in run.weights().items())
            if restore is None:
                run.trainer.save(tmp_path / "saved")


SEEDED_RUN = """
import sys
from tests.support.harness import bench
with bench("PPO", seed=0) as run:
    run.adapter("gym", "CartPole-v1")
    assert run.trainer.train()["learner"]["default_policy"]["entropy"] > 0
    run.trainer.save(sys.argv[1])
assert "torch._dynamo" not in sys.modules
"""


def test_ppo_trains_without_torchs_compiler(tmp_path):
    # In a process of its own, because other tests import the compiler.
    subprocess.run([sys.executable, "-c", SEEDED_RUN, tmp_path], cwd=ROOT, check=True)


class Doubling(ConnectorV2):
    def __call__(self, *, batch, episodes, **_):
        for chunk in episodes:
            chunk.rewards.data *= 2
        return batch


class OwnLearner(PPOTorchLearner):
    pass


def with_connector():
    return preset_config("PPO").learners(learner_connector=lambda *_: Doubling())


def with_learner():
    return preset_config("PPO").learners(learner_class=OwnLearner)


@pytest.mark.parametrize("make", [with_connector, with_learner, gearbox])
def test_code_of_the_users_own_runs_in_rllibs_update(make, monkeypatch):
    calls, update = [], Learner.update
    monkeypatch.setattr(Learner, "update", lambda *a, **k: calls.append(1) or update(*a, **k))
    with bench(make()) as run:
        run.adapter(*MASKED_DICT)
        batches = run.spy()
        run.trainer.train()
    assert calls
    assert batches[0]["default_policy"]["rewards"].max() == (2 if make is with_connector else 1)


class OwnPipeline(PPOConfig):
    def build_learner_connector(self, *args, **kwargs):
        pipeline = super().build_learner_connector(*args, **kwargs)
        pipeline.prepend(Doubling())
        return pipeline


def test_a_connector_that_a_config_class_adds_is_called():
    with bench(OwnPipeline(), TINY["PPO"] | {"minibatch_size": 32}) as run:
        run.adapter(*CARTPOLE)
        batches = run.spy()
        run.trainer.train()
    assert batches[0]["default_policy"]["rewards"].max() == 2


def first_batch(run, chunks):
    """The whole batch as the loss gets it, before any weight moves."""
    batches = run.spy()
    state = copy.deepcopy(run.learner.get_state(components="rl_module")) | {"weights_seq_no": 0}
    update(run, chunks)
    run.learner.set_state(state)
    return batches[0]


def stale(chunks, change):
    """Copies that seem to come from other weights, whose log-probabilities `change` gives."""
    chunks = copy.deepcopy(chunks)
    for chunk in chunks:
        outputs, chunk.off_policy = chunk.outputs, True
        outputs["action_logp"] = change(outputs["action_logp"]).astype(np.float32)
        outputs["action_dist_inputs"] = np.ones_like(outputs["action_dist_inputs"])
    return chunks


@pytest.mark.parametrize(
    ("algo", "simulator", "settings"),
    [
        ("PPO", PENDULUM, {}),
        ("PPO", MASKED_DICT, {**LSTM, "normalize_observations": True}),
        ("PPO", CROWD, {}),
        (f"{gearbox.__module__}:gearbox", MASKED_DICT, {}),
        (f"{__name__}:with_learner", CARTPOLE, {}),
    ],
)
def test_stale_steps_are_weighted_and_clipped_around_the_present_policy(algo, simulator, settings):
    with bench(algo, {**settings, "lr": 0, "model.normalize_inputs": False}) as run:
        chunks = sample(run, simulator)
        fresh = first_batch(run, chunks)
        for shift, weight in [(0.5, np.exp(-0.5)), (-0.3, np.exp(0.3)), (-3, MOST_WEIGHT)]:
            corrected = first_batch(run, stale(chunks, lambda logp, by=shift: logp + by))
            for policy, own in fresh.items():
                real, other = own["loss_mask"], corrected[policy]
                for name, factor in {"action_logp": 1, "advantages": weight}.items():
                    expected = own[name][real] * factor
                    np.testing.assert_allclose(other[name][real], expected, atol=1e-4)
                distribution = [
                    torch.tensor(batch["action_dist_inputs"][real]).softmax(-1)
                    for batch in (own, other)
                ]
                torch.testing.assert_close(*distribution)
                np.testing.assert_array_equal(other["value_targets"], own["value_targets"])


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("settings", [{}, LSTM])
def test_a_fallback_step_teaches_the_critic_and_not_the_policy(settings, fast):
    with bench("PPO", {**settings, "lr": 0.05}) as run:
        run.adapter("gym", f"{__name__}:short_pendulum")
        run.learner.fast = fast
        chunks = run.trainer.algorithm.env_runner.gather_batch(60).chunks
        chunks = stale(chunks, lambda logp: np.full_like(logp, NEVER))
        for chunk in chunks:
            chunk.actions[::2] = 1000  # So unlikely that any ratio would overflow.
        before = run.weights()
        update(run, chunks, **EPOCHS)
        for name, value in run.weights().items():
            assert np.isfinite(value).all()
            assert (value != before[name]).any() == ("value_" in name), name


def short_pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=7)
