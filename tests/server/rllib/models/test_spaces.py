"""Any observation and any action, with no model code."""

import copy
import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bridge_client
from bridge_client.wire.layout import Layout
from bridge_server import load_policy
from bridge_server.config.model_settings import ModelSettings
from bridge_server.policy.actions import ActionMap, logit_counts
from bridge_server.policy.observations import ObservationMap
from bridge_server.rllib.acting.numpy_policy import NumpyPolicy
from bridge_server.rllib.models.distributions import DistributionFactory
from bridge_server.rllib.models.modules import ActorCritic
from bridge_server.rllib.models.networks import Encoder
from tests.support.harness import bench, play_env, spaces_of
from tests.support.space_strategies import spaces_of as random_spaces

VECTOR = spaces.Box(-1, 1, (2,))
CAMERA = spaces.Dict(
    camera=spaces.Box(0, 255, (21, 13, 3), np.uint8),
    rest=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2), VECTOR]),
)


class Sampled(gymnasium.Env):
    """Observes samples of its space, and refuses an action outside its own."""

    def __init__(self, observation_space, action_space, mask=None):
        self.observation_space, self.action_space, self.mask = observation_space, action_space, mask
        self.layout = Layout(observation_space, "observation")
        self.random = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return self.layout.join([self.draw(leaf) for leaf in self.layout.leaves])

    def draw(self, leaf):
        draw = self.random.integers(-3, 300, leaf.shape)
        if not leaf.is_box:
            return leaf.low + draw % (leaf.high - leaf.low + 1)
        # Small values: a float32 network overflows on the largest that a Box may allow.
        low, high = (np.asarray(bound, float).clip(-1e4, 1e4) for bound in (leaf.low, leaf.high))
        return np.clip(draw, low, high).astype(leaf.dtype)

    def step(self, action):
        assert self.action_space.contains(action), (action, self.action_space)
        self.steps += 1
        return self.observe(), 1.0, self.steps == 5, False, {}


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    random_spaces(max_leaves=4),
    random_spaces(max_leaves=3),
    st.booleans(),
    st.booleans(),
    st.integers(1, 2),
)
def test_random_spaces_pass_through_the_wire_and_the_model(
    observations, actions, lstm, normalize, frames
):
    env = Sampled(observations, actions)
    chosen = {"normalize_observations": normalize, "frame_stack": frames, "train_batch_size": 16}
    with bench("PPO", {**chosen, "model": {"use_lstm": lstm, "max_seq_len": 3}}) as run:
        run.start(play_env, env, **spaces_of(env))
        before = run.weights()
        line = run.trainer.train()
        assert line["episode_return_mean"] == 5
        assert np.isfinite(line["learner"]["default_policy"]["total_loss"])
        assert any((value != before[name]).any() for name, value in run.weights().items())


@pytest.mark.parametrize(
    ("algo", "action_space", "more"),
    [
        ("APPO", spaces.MultiBinary(2), {"model.use_lstm": True}),
        ("IMPALA", spaces.Tuple([spaces.Discrete(2, start=5), VECTOR]), {"model.use_lstm": True}),
        ("DQN", spaces.Discrete(3, start=1), {"frame_stack": 2}),
        ("DQN", spaces.Discrete(2), {"num_atoms": 5, "double_q": False}),
        ("SAC", spaces.Box(2, 9, (2, 2), np.int32), {}),
        ("SAC", spaces.Discrete(2, start=-4), {"twin_q": False}),
    ],
)
def test_every_algorithm_reads_a_camera_with_other_leaves(algo, action_space, more, tmp_path):
    env = Sampled(CAMERA, action_space)
    with bench(algo, more) as run:
        run.start(play_env, env, **spaces_of(env))
        before = run.weights()
        run.train_until(lambda line: line["iteration"] == 2)
        name = "default_policy/encoder.leaves.0.cnn.convs.0.weight"
        assert (run.weights()[name] != before[name]).any()
        run.trainer.save(tmp_path)
    assert action_space.contains(load_policy(tmp_path).act(env.observe()))


@pytest.mark.parametrize("algo", ["PPO", "APPO", "IMPALA", "DQN", "SAC"])
def test_a_masked_action_is_never_taken(algo):
    def masked(client):
        random = np.random.default_rng(0)
        while True:
            episodes = [client.start_episode(train=number > 0) for number in range(8)]
            for _ in range(3):
                masks = [np.roll([1, 0, 0, 1, 0], shift) for shift in random.integers(5, size=8)]
                actions = client.act(episodes, [[0, 0]] * 8, [-1.0] * 8, masks)
                assert all(mask[action - 1] for mask, action in zip(masks, actions, strict=True))
            for episode in episodes:
                episode.end([0, 0], -1.0, terminated=False, mask=[0, 0, 0, 0, 0])

    with bench(algo) as run:
        run.start(masked, observation_space=VECTOR, action_space=spaces.Discrete(5, start=1))
        line = run.train_until(lambda line: line["env_steps"] > 300)
        if algo == "APPO":
            batch = {"obs": torch.zeros(1, 2), "action_mask": torch.tensor([[1, 0, 0, 1, 0]])}
            (logits,) = run.learner.module["default_policy"].forward_target(batch).values()
            assert (logits.softmax(-1) > 0).tolist() == batch["action_mask"].tolist()
    figures = line["learner"]["default_policy"]
    assert abs(figures["total_loss"]) < 100
    # The learner, too, sees only two choices.
    assert figures.get("entropy", 0) <= np.log(2) + 1e-5


@pytest.mark.parametrize(
    ("algo", "action_space", "message"),
    [
        ("DQN", VECTOR, r"action_space: DQN needs a Discrete, got Box.*PPO"),
        ("DQN", spaces.MultiBinary(2), r"DQN needs a Discrete, got MultiBinary"),
        ("SAC", spaces.Dict(a=VECTOR), r"SAC needs a Discrete, or a Box with finite bounds"),
        ("SAC", spaces.Box(-np.inf, np.inf), r"finite bounds"),
        ("QMIX", spaces.Discrete(2), r"QMIX trains a team.*Use DQN"),
        ("PPO", spaces.Discrete(10**9), r"1,000,000,000 choices"),
        ("PPO", spaces.Text(4), r"action_space: Text is not supported. Use .*Box, Discrete"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused_at_the_hello(algo, action_space, message):
    with bench(algo) as run:
        with pytest.raises(bridge_client.InvalidData, match=message):
            run.start(play_env, None, observation_space=VECTOR, action_space=action_space)
        assert run.trainer._hub.declaration is None


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 3, 2), (3, 50, 70), (17, 200), (240, 320, 1)])
def test_an_image_of_any_size_ends_in_a_small_layer(shape):
    encoder = Encoder(spaces.Box(0, 255, shape, np.uint8), ModelSettings(fcnet_hiddens=[]))
    assert encoder(torch.zeros(2, 5, *shape, dtype=torch.uint8)).shape == (2, 5, 128)
    assert sum(value.numel() for value in encoder.parameters()) < 250_000


def test_frames_stack_for_each_lane_oldest_first():
    space = spaces.Dict(k=spaces.Discrete(9, start=1), x=spaces.Box(0, 9, (1,)))
    stacker = ObservationMap(space, normalize=False, frame_stack=3)

    def show(**values):
        column = np.array(list(values.values()))
        return stacker(list(values), [column, column[:, None].astype(np.float32)], learn=True)

    show(a=1, b=5)
    show(a=2)
    categories, vectors = show(b=6, a=3)
    assert vectors.tolist() == [[5, 5, 6], [1, 2, 3]]
    assert categories.tolist() == [[4, 4, 5], [0, 1, 2]]
    stacker.forget("a")
    assert show(a=9)[1].tolist() == [[9, 9, 9]]


def test_the_normaliser_has_the_mean_and_variance_of_all_that_it_learned():
    data = np.random.default_rng(0).normal(1000, 3, (100, 2)).astype(np.float32)
    normalize = ObservationMap(spaces.Box(0, 2000, (2,)), normalize=True, frame_stack=1)
    for part in np.split(data, [1, 2, 40]):
        normalize(range(len(part)), [part], learn=True)
    (scaled,) = normalize(range(100), [data], learn=False)
    wide = data.astype(float)
    np.testing.assert_allclose(scaled, (wide - wide.mean(0)) / wide.std(0), atol=1e-5)


def test_only_the_bounded_elements_of_a_box_are_unsquashed():
    space = spaces.Box(np.float32([300, 0, -np.inf]), np.float32([500, np.inf, np.inf]))
    (actions,) = ActionMap(space, unsquash=True).to_simulator(
        [np.array([[0.5, -2, -7], [3, 2, 7]])]
    )
    assert actions.tolist() == [[450, 0, -7], [500, 2, 7]]


def test_the_distribution_agrees_with_torchs():
    layout = Layout(spaces.Tuple([spaces.MultiDiscrete([2, 3]), VECTOR]), "action")
    torch.manual_seed(0)
    logits = torch.randn(2, 1, sum(logit_counts(layout)))
    ours, other = (DistributionFactory(layout).from_logits(own) for own in logits)

    def parts(own):
        first, second, mean, log_std = own.split([2, 3, 2, 2], -1)
        normal = torch.distributions.Independent(torch.distributions.Normal(mean, log_std.exp()), 1)
        return [*(torch.distributions.Categorical(logits=part) for part in (first, second)), normal]

    theirs, their_other = parts(logits[0]), parts(logits[1])
    choices, vector = sample = ours.sample()
    values = [choices[:, 0], choices[:, 1], vector]
    close = torch.testing.assert_close
    close(ours.logp(sample), sum(d.log_prob(v) for d, v in zip(theirs, values, strict=True)))
    close(ours.entropy(), sum(d.entropy() for d in theirs))
    close(ours.kl(other), sum(map(torch.distributions.kl_divergence, theirs, their_other)))
    many, _ = DistributionFactory(layout).from_logits(logits[0].expand(20_000, -1)).sample()
    close(many[:, 1].bincount() / 20_000, theirs[1].probs[0], atol=0.02, rtol=0)


@pytest.mark.parametrize("action_space", [spaces.Discrete(4), spaces.Box(-1, 1, (3,))])
@pytest.mark.parametrize("model", [{"free_log_std": False}, {"fcnet_activation": "relu"}])
def test_numpy_gives_the_greedy_action_of_torch_and_follows_the_weights(action_space, model):
    torch.manual_seed(0)
    config = {"fcnet_hiddens": [8, 8], "free_log_std": True, **model}
    first = ActorCritic(observation_space=VECTOR, action_space=action_space, model_config=config)
    assert NumpyPolicy.suits(first)
    module, numpy_policy = copy.deepcopy((first, NumpyPolicy(first)))
    module.load_state_dict({k: torch.randn_like(v) for k, v in module.state_dict().items()})
    observations = torch.randn(50, 2)
    logits = module.forward_inference({"obs": observations})["action_dist_inputs"]
    greedy = module.action_dist_cls.from_logits(logits).to_deterministic().sample()
    act = functools.partial(numpy_policy, observations.numpy(), explore=False)
    np.testing.assert_allclose(act(None)["actions"], greedy, atol=1e-5)
    if isinstance(action_space, spaces.Discrete):
        assert set(act(np.array([[0, 0, 1, 0]], bool))["actions"]) == {2}
    module.policy_head.output.bias.data.fill_(np.nan)
    assert act(None) is None
