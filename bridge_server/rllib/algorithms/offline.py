"""Learning from a recording: MARWIL (Wang et al., 2018), and behaviour cloning as its beta of 0.

MARWIL imitates each recorded action, the more the better its return was than the critic expected.
RLlib's own versions need a Ray cluster and Ray Data, even for fifty episodes.
"""

import functools
import logging
import math
import time
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns

from bridge_client.wire.declaration import Declaration
from bridge_server.config.settings import COUNT, FRACTION, WHOLE, choice
from bridge_server.errors import ConfigError, SettingError
from bridge_server.recording.directory import recorded_spaces
from bridge_server.rllib.algorithms.ppo import ACTOR_CRITIC
from bridge_server.rllib.algorithms.spec import RECORDING, AlgorithmSpec, Setting
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.loops import BridgeAlgorithm, BridgeConfig
from bridge_server.rllib.learning.offline_dataset import CHOSEN, OfflineDataset
from bridge_server.rllib.learning.recorded import read_recording
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import ActorCritic, Batch

logger = logging.getLogger(__name__)

# One lucky step must not outweigh its whole batch.
_MOST_WEIGHT = 20.0
# Between iterations, simulators are served for no longer than this, nor waited for longer.
_EVALUATION_S, _SILENCE_S = 30.0, 2.0


class ImitationLearner(MaskingLearner):
    fast_paths = FastPath.UPDATE

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> torch.Tensor:
        module, real = self.module[module_id].unwrapped(), batch[Columns.LOSS_MASK]
        logits = fwd_out[Columns.ACTION_DIST_INPUTS]
        distribution = module.get_train_action_dist_cls().from_logits(logits)
        values = module.compute_values(batch, fwd_out.get(Columns.EMBEDDINGS))
        advantages = (batch[Columns.VALUE_TARGETS] - values)[real]
        value_loss = advantages.square().mean()
        scores = config.beta * advantages.detach() / (value_loss.detach().sqrt() + 1e-8)
        weights = scores.clamp(max=math.log(_MOST_WEIGHT)).exp() * batch[CHOSEN][real]
        policy_loss = -(weights * distribution.logp(batch[Columns.ACTIONS])[real]).mean()
        losses = {"policy_loss": policy_loss, "vf_loss": value_loss}
        self.metrics.log_dict(losses, key=module_id, window=1)
        return policy_loss + config.vf_loss_coeff * value_loss


class MARWILConfig(BridgeConfig):
    default_learner, default_module = ImitationLearner, ActorCritic

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or MARWIL)
        self.input: str | None = None
        self.learn_from = "training"
        self.beta = 1.0
        self.vf_loss_coeff = 0.5
        self.dataset_num_iters_per_learner = 200
        self.evaluation_episodes_per_iteration = 10


class MARWIL(BridgeAlgorithm):
    """The run's steps are those drawn from the recording, and its episodes are the evaluations."""

    @classmethod
    def get_default_config(cls) -> MARWILConfig:
        return MARWILConfig()

    def setup(self, config: Any) -> None:
        super().setup(config)
        self._sampler = self.env_runner.sampler
        self._sampler.trains = False
        # Read at the first update, so that a restored trainer can act without its recording.
        self._datasets: dict[str, OfflineDataset] = {}

    def training_step(self) -> None:
        config, metrics = self.config, self._sampler.metrics
        self._datasets = self._datasets or self._read()
        metrics.start_clock()
        random = np.random.default_rng([self.own_seed, metrics.env_steps])
        size = config.train_batch_size_per_learner
        for name, dataset in self._datasets.items():
            dataset.estimate_returns(config.gamma, self.normalization.reward_scale(name))
        for left in reversed(range(config.dataset_num_iters_per_learner)):
            self._sampler.check_running()
            batches = {name: own.draw(size, random) for name, own in self._datasets.items()}
            metrics.env_steps += size
            results = self.fit(batches, size, report=not left)
        self.publish(results)
        self._evaluate_on_simulators()

    def _read(self) -> dict[str, OfflineDataset]:
        path, modules = _input(self.config), self.local_learner.module
        by_policy = read_recording(path, self._sampler.policy_map, self.config.learn_from)
        datasets = {}
        for name, policy in self._sampler.policies.items():
            if name not in by_policy:
                logger.warning('%s holds no steps of "%s", which stays untrained.', path, name)
                continue
            module = modules[name].unwrapped()
            with self._sampler.paused():  # Simulators with a deadline use the normaliser too.
                datasets[name] = OfflineDataset(by_policy.pop(name), policy, module)
        # Restored weights are fitted to the statistics that came with them.
        for name in datasets.keys() & self.layouts().keys() if self.normalization.is_new else ():
            self.normalization.add_inputs(name, [datasets[name].observations])
            self.normalization.add_returns(name, datasets[name].returns(self.config.gamma))
        self.normalize_learners()
        return datasets

    def _evaluate_on_simulators(self) -> None:
        metrics = self._sampler.metrics
        before, began = metrics.evaluation_episodes, time.monotonic()

        def is_over(_: Any) -> bool:
            return (
                metrics.evaluation_episodes - before
                >= self.config.evaluation_episodes_per_iteration
                or time.monotonic() > began + _EVALUATION_S
                or not self._sampler.expects_steps(_SILENCE_S)
            )

        self.collect_rollout(is_over)
        with self._sampler.paused():
            ended = metrics.evaluation_episodes - before
            for outcome in list(metrics.evaluation)[-ended:] if ended else ():
                metrics.add_episode(outcome, train=True)


class BC(MARWIL):
    @classmethod
    def get_default_config(cls) -> MARWILConfig:
        config = MARWILConfig(BC)
        config.beta = 0.0
        return config


def _input_spaces(config: Any) -> Declaration:
    path = _input(config)
    try:
        return recorded_spaces(path)
    except ConfigError as error:
        raise SettingError("input", str(error)) from None


def _input(config: Any) -> str:
    if not config.input:
        raise SettingError(
            "input",
            f"{config.algo_class.__name__} learns from a recording. Name one that --record made, "
            "as in: --set input=RUN_DIR/episodes",
        )
    return config.input


_spec = functools.partial(
    AlgorithmSpec,
    preset={
        # PPO's networks and returns, so that it can go on from here.
        **{n: v for n, v in ACTOR_CRITIC.items() if n != "vf_loss_coeff"},
        "lr": 2e-3,
        "train_batch_size_per_learner": 256,
    },
    module=ActorCritic,
    own_module=False,
    own_connectors=False,
    runners=False,
    recorded_spaces=_input_spaces,
)
_SETTINGS = {
    "input": RECORDING,
    "learn_from": Setting(choice("training", "logged", "all"), live=False),
    "dataset_num_iters_per_learner": Setting(COUNT),
    "evaluation_episodes_per_iteration": Setting(WHOLE),
}
_UNUSED = dict.fromkeys(
    ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch"),
    "Set train_batch_size and dataset_num_iters_per_learner.",
) | dict.fromkeys(
    ("rollout_fragment_length", "batch_mode", "max_policy_lag", "episode_lookback_horizon"),
    "It learns from a recording.",
)

SPECS = [
    _spec("BC", BC, settings=_SETTINGS, unused=_UNUSED | {"beta": "Use MARWIL."}),
    _spec("MARWIL", MARWIL, settings=_SETTINGS | {"beta": Setting(FRACTION)}, unused=_UNUSED),
]
