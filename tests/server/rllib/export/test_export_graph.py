"""The exported graph, held against the server's own actors."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule

from bridge_client import BridgeError, InvalidData, Policy
from bridge_client.inference.graph import Graph
from bridge_client.inference.noise import Noise
from bridge_client.wire.declaration import Declaration, Role
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.compat import internals
from bridge_server.rllib.export.exporter import Exporter
from bridge_server.rllib.export.graph_builder import ExportError
from bridge_server.rllib.setup.binding import bind
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.server.rllib.export import models
from tests.server.rllib.export.models import CHOICE, FORCE, VECTOR, build, script, single
from tests.server.rllib.export.plain import largest_difference


def assert_matches(policy_set, batches=(1, 7)):
    assert largest_difference(Exporter(policy_set).serialize(0), script(policy_set, batches)) < 1e-5


def sole_policy(policy_set, env_steps=0):
    return Graph(Exporter(policy_set).serialize(env_steps)).policy_for("default")


@pytest.mark.parametrize("kind", models.KINDS)
def test_plain_onnxruntime_matches_the_server_before_and_after_an_update(kind):
    policy_set = build(*models.KINDS[kind])
    exporter = Exporter(policy_set)
    first = exporter.serialize(0)
    onnx.checker.check_model(first, full_check=True)
    assert largest_difference(first, script(policy_set)) < 1e-5
    models.shake(policy_set)
    later = script(policy_set, [16])
    assert largest_difference(exporter.serialize(0), later) < 1e-5
    assert largest_difference(first, later) > 1e-2


@pytest.mark.parametrize("algo", SPECS)
def test_every_algorithm_exports(algo):
    spec, tried = SPECS[algo], 0
    for actions in (CHOICE, FORCE):
        declaration = Declaration({"default": Role(VECTOR, actions)}, spec.needs_team)
        if not spec.objection(declaration):
            assert_matches(build(algo, declaration), [7])
            tried += 1
    assert tried


@pytest.mark.parametrize(
    ("algo", "actions"), [("PPO", models.EVERY_ACTION), ("SAC", FORCE), ("SAC", CHOICE)]
)
def test_a_sample_has_the_learners_probability_and_leads_to_the_action(algo, actions):
    policy_set, random = build(algo, single(VECTOR, actions)), np.random.default_rng(0)
    policy, module = policy_set.policies["default_policy"], policy_set.module["default_policy"]
    columns, masks = models.sights(policy, 64, random), models.random_masks(policy, 64, random)
    decision = sole_policy(policy_set).run(columns, masks, random=random)

    layout = policy.actions.layout
    parts = np.split(decision.sample, np.cumsum([leaf.size for leaf in layout.leaves])[:-1], 1)
    drawn = [p.reshape(64, *leaf.shape) for p, leaf in zip(parts, layout.leaves, strict=True)]
    np.testing.assert_equal(decision.actions, policy.actions.to_simulator(drawn))
    flags = policy.actions.logit_mask(masks, 64)
    assert policy.actions.allows([column.astype(int) for column in drawn], flags)
    logits = module.forward_exploration({"obs": torch.tensor(columns[0])})["action_dist_inputs"]
    chances = module.get_train_action_dist_cls().from_logits(
        logits.where(torch.tensor(flags), -1e9)
    )
    expected = chances.logp(layout.join([torch.tensor(column) for column in drawn])).detach()
    # The learner cannot undo a tanh that has come near to 1.
    exact = np.abs(decision.sample).max(axis=1) < 0.99 if actions is FORCE else np.ones(64, bool)
    assert exact.sum() > 16
    np.testing.assert_allclose(decision.log_probability[exact], expected[exact], atol=1e-4)


@pytest.mark.parametrize(("algo", "env_steps"), [("PPO", 0), ("DQN", 0), ("DQN", 50), ("DQN", 100)])
def test_choices_come_as_often_as_their_probability_says(algo, env_steps):
    settings = {"epsilon": [[0, 1.0], [100, 0.0]]} if algo == "DQN" else {}
    policy = sole_policy(build(algo, single(VECTOR, CHOICE), settings), env_steps)
    seen, masks = (
        [np.ones((20_000, 3), np.float32)],
        [np.tile([True, False, True, True], (20_000, 1))],
    )
    decision = policy.run(seen, masks, random=np.random.default_rng(0))
    choices, first, counts = np.unique(decision.actions[0], return_index=True, return_counts=True)
    np.testing.assert_allclose(counts / 20_000, np.exp(decision.log_probability[first]), atol=0.015)
    assert 2 not in choices
    if algo == "DQN":
        epsilon, (best,) = 1 - env_steps / 100, set(policy.run(seen, masks).actions[0])
        share = (decision.actions[0] == best).mean()
        assert share == pytest.approx(1 - epsilon + epsilon / 3, abs=0.015)


def test_a_gaussian_has_the_models_spread_and_none_without_explore():
    seen, random = [np.ones((20_000, 3), np.float32)], np.random.default_rng(0)
    policy_set = build("PPO", single(VECTOR, FORCE))
    spread = policy_set.module["default_policy"].policy_head.log_std.exp().detach()
    samples = sole_policy(policy_set).run(seen, random=random).sample
    np.testing.assert_allclose(samples.std(axis=0), spread, rtol=0.03)
    calm = sole_policy(build("PPO", single(VECTOR, FORCE), {"explore": False}))
    np.testing.assert_equal(calm.run(seen, random=random).actions, calm.run(seen).actions)


@pytest.mark.parametrize(("algo", "actions"), [("PPO", CHOICE), ("PPO", FORCE), ("DQN", CHOICE)])
def test_no_action_comes_from_weights_that_are_nan(algo, actions):
    policy_set = build(algo, single(VECTOR, actions))
    for name, value in policy_set.module["default_policy"].named_parameters():
        if name.endswith("output.bias"):
            value.data.fill_(np.nan)
    with pytest.raises(BridgeError, match="NaN or infinity"):
        sole_policy(policy_set).run([np.ones((1, 3), np.float32)])


def test_a_client_may_order_its_leaves_otherwise():
    def declared(order):
        return single(*(Dict([("x", VECTOR), ("y", FORCE)][::order]) for _ in range(2)))

    file = Exporter(build("PPO", declared(1))).serialize(0)
    columns = [np.ones((1, 3), np.float32), np.float32([[0.5, 300]])]
    ours = Graph(file).policy_for("default").run(columns).actions
    theirs = Graph(file, declared(-1)).policy_for("default").run(columns[::-1]).actions
    np.testing.assert_equal(theirs, ours[::-1])
    with pytest.raises(InvalidData, match=r'other spaces. observation_space\["x"\]'):
        Graph(file, single(VECTOR, FORCE))


def test_agents_reach_their_policies_and_only_those_run():
    file = Exporter(build(*models.KINDS["multi-agent"])).serialize(0)
    graph = Graph(file)
    agents = [("hunter", "hunter_0"), ("hunter", "hunter_1"), ("prey", 7)]
    assert [graph.policy_for(*agent).name for agent in agents] == ["leader", "hunter", "prey"]
    session = onnxruntime.InferenceSession(file)
    feeds = {"prey/observation": np.array([1, 2]), "prey/state": np.zeros((2, 24), np.float32)}
    assert [len(own) for own in session.run(["prey/action", "hunter/action"], feeds)] == [2, 0]
    spaces = json.loads(session.get_modelmeta().custom_metadata_map["bridge.spaces"])
    assert spaces["roles"]["prey"]["observation_space"] == {"type": "Discrete", "n": 5, "start": 0}


def test_under_a_mapping_function_the_file_knows_the_agents_that_were_seen():
    config = PPOConfig().multi_agent(
        policies={"even", "odd"}, policy_mapping_fn=lambda agent, _: ["even", "odd"][agent % 2]
    )
    policy_set = build(config, Declaration({"unit": Role(VECTOR, CHOICE)}, True))
    exporter = Exporter(policy_set)
    policy_set.policy_map.policy_for("unit", 3)
    policy = Policy(Graph(exporter.serialize(0)))
    assert not exporter.knows_all_agents
    assert policy.graph.policy_for("unit", 3).name == "odd"
    with pytest.raises(InvalidData, match="agent 4 has no policy"):
        policy.act({4: [0, 0, 0]})


class Plain(TorchRLModule):
    """It keeps a state that starts at ones, and looks at the mask."""

    def setup(self):
        self.layer = torch.nn.Linear(3 + 4 + 4, 4)

    def get_initial_state(self):
        return {"mood": np.ones(4, np.float32)}

    def _forward(self, batch, **_):
        seen = [batch["obs"][:, 0], batch["state_in"]["mood"], batch["action_mask"][:, 0].float()]
        logits = self.layer(torch.cat(seen, -1))
        return {"action_dist_inputs": logits[:, None], "state_out": {"mood": logits.tanh()}}


def own(module, config=None, **model):
    spec = RLModuleSpec(module)
    return (config or PPOConfig()).rl_module(rl_module_spec=spec, model_config=model)


@pytest.mark.parametrize(
    ("config", "actions"),
    [
        (lambda: own(Plain, max_seq_len=4), CHOICE),
        (lambda: own(DefaultPPOTorchRLModule), Dict(a=FORCE, b=MultiDiscrete([2, 3]))),
        (lambda: own(DefaultPPOTorchRLModule, use_lstm=True, lstm_cell_size=4), FORCE),
    ],
    ids=["plain", "RLlib's PPO", "RLlib's LSTM"],
)
def test_a_users_module_exports(config, actions):
    assert_matches(build(config(), single(VECTOR, actions)))


def test_rllibs_dqn_module_exports():
    policy_set = build(own(DefaultDQNTorchRLModule, DQNConfig()), single(VECTOR, CHOICE))
    expected = script(policy_set, [16], masked=False)  # It heeds no mask on the server.
    assert largest_difference(Exporter(policy_set).serialize(0), expected) < 1e-5


def test_rllibs_flattening_and_filter_export():
    config = PPOConfig().env_runners(
        env_to_module_connector=lambda *_: [FlattenObservations(), MeanStdFilter()]
    )
    seen = Dict(far=models.FAR, gear=Discrete(3), arm=MultiDiscrete([2, 3]), map=Box(0, 1, (2, 2)))
    policy_set = build(config, single(seen, FORCE))
    exporter, random = Exporter(policy_set), np.random.default_rng(0)
    (statistics,) = internals.running_stats(policy_set.pipelines["default_policy"].to_module[1])
    for _ in range(8):
        statistics.push(random.normal([0] * 5 + [1000] + [0] * 9, 1))
    assert largest_difference(exporter.serialize(0), script(policy_set, (1, 7))) < 1e-5


def test_callbacks_are_no_obstacle():
    policy_set = build(PPOConfig(), single(VECTOR, FORCE))
    builder = ConfigBuilder(PPOConfig())
    config = bind(builder, policy_set.policy_map)
    watched = PolicySet(builder, policy_set.policy_map, config, lambda *_, **__: None)
    models.shake(watched)
    assert watched.pipelines
    assert_matches(watched)


class Wobble(ConnectorV2):
    def __call__(self, *, batch, **_):
        return batch


class Linear(TorchRLModule):
    def setup(self):
        self.layer = torch.nn.Linear(3, 4)

    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.layer(batch["obs"])}


class Branching(Linear):
    def _forward(self, batch, **_):
        sign = 1 if batch["obs"].sum() > 0 else -1
        return {"action_dist_inputs": sign * self.layer(batch["obs"])}


class Picking(Linear):
    def _forward(self, batch, **_):
        return {"actions": self.layer(batch["obs"]).argmax(-1)}


class Contrary(Linear):
    def _forward_inference(self, batch, **_):
        return {"action_dist_inputs": -self.layer(batch["obs"])}


class Exotic(Linear):
    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.layer(batch["obs"]).digamma()}


class Tempered(Linear):
    def get_exploration_action_dist_cls(self):
        return type("Warm", (TorchCategorical,), {})


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (PPOConfig().env_runners(env_to_module_connector=lambda *_: Wobble()), "connector Wobble"),
        (PPOConfig().env_runners(module_to_env_connector=lambda *_: Wobble()), "connector Wobble"),
        (own(Branching), "Branching gives other results once traced"),
        (own(Picking), "Picking picks its own actions"),
        (own(Contrary), "Contrary has a greedy action that"),
        (own(Exotic), "Exotic could not be traced.*digamma"),
        (own(Tempered), "Tempered draws from Warm"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(config, cause):
    with pytest.raises(ExportError, match=f'"default_policy" cannot be exported: its .*{cause}'):
        Exporter(build(config, single(VECTOR, CHOICE)))


@pytest.mark.parametrize("kind", models.KINDS)
def test_bound_arrays_give_what_a_plain_run_gives(kind):
    policy_set, random = build(*models.KINDS[kind]), np.random.default_rng(0)
    graph = Graph(Exporter(policy_set).serialize(0))
    for role in graph.declaration.roles:
        policy = graph.policy_for(role)
        rows = [models.sights(policy_set.policies[policy.name], 1, random) for _ in range(5)]
        if policy.state_size:
            assert policy.for_one_row(rows[0], Noise(0)) is None
            continue
        run, noise = policy.for_one_row(rows[0], Noise(0)), Noise(0)
        expected = [policy.run(row, random=noise) for row in rows]
        tree.map_structure(np.testing.assert_array_equal, list(map(run, rows)), expected)


def test_noise_that_is_drawn_ahead_is_the_generators_own():
    noise, sizes = Noise(7), [(1, 3)] * 400 + [(600, 2), (1, 1)]
    drawn = np.concatenate([noise.gumbel(size).ravel() for size in sizes])
    assert drawn.tolist() == np.random.default_rng(7).gumbel(size=2401).astype("f").tolist()
