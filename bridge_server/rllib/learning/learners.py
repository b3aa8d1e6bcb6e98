"""What the bridge adds to every learner: a fast update, masks, and a check of the loss.

The fast update is RLlib's without its bookkeeping for each minibatch, which outweighs a small
network. It calls the same public hooks in the same order, and steps aside for any code of the
user's own. Tests hold it to RLlib's update.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils import metrics as names

from bridge_server.errors import TrainingDiverged
from bridge_server.policy.actions import MASK
from bridge_server.rllib.compat import internals, introspection, torch_internals
from bridge_server.rllib.learning import columnar
from bridge_server.rllib.learning.adam import FusedAdam, can_fuse
from bridge_server.rllib.learning.advantages import set_advantages
from bridge_server.rllib.models.distributions import mask_output
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths

Batches = dict[str, dict[str, Any]]

_SOURCES = {"training_data", "episodes", "batch"}
_OPTIONS = {"timesteps", "num_epochs", "minibatch_size", "shuffle_batch_per_epoch"}
# Several times what standardised advantages can gain by one more unit of KL.
_KL_PENALTY = 10.0


class FastLearner(TorchLearner):
    metrics: Any
    # For each policy, what its rewards are multiplied by.
    reward_scales: Mapping[str, float] = MappingProxyType({})

    @functools.cached_property
    def fast(self) -> bool:
        """Whether the learner, its modules and its config all allow the fast update."""
        config = self.config
        parts = self, *self.module.values()
        return all(FastPath.UPDATE in fast_paths(type(part)) for part in parts) and not (
            config.num_learners > 1
            or config.torch_compile_learner
            or config.never_skip_update
            or internals.own_parts(config)["learner_connector"]
            or internals.has_scalers_or_schedulers(self)
        )

    @property
    def muted(self) -> bool:
        """Whether the metrics of the present minibatch are thrown away."""
        return isinstance(self.metrics, _Muted)

    def register_optimizer(self, *, optimizer: Any, params: Any, **arguments: Any) -> None:
        if self.fast and introspection.is_exactly(optimizer, torch.optim.Adam) and can_fuse(params):
            optimizer = FusedAdam(params, optimizer.defaults["eps"])
        super().register_optimizer(optimizer=optimizer, params=params, **arguments)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        # Even to make torch's own Adam is to import the compiler.
        parameters = self.get_parameters(self.module[module_id])
        if not (self.fast and can_fuse(parameters)):
            return super().configure_optimizers_for_module(module_id, config)
        self.register_optimizer(
            module_id=module_id,
            optimizer=FusedAdam(parameters),
            params=parameters,
            lr_or_lr_schedule=config.lr,
        )

    def update(self, *args: Any, report: bool = True, **arguments: Any) -> Any:
        """Without `report`, a fast update only counts its steps, and returns no metrics."""
        if args or not self.fast or arguments.keys() - _SOURCES - _OPTIONS:
            return super().update(*args, **arguments)
        sources = {name: arguments.pop(name) for name in _SOURCES & arguments.keys()}
        data = sources.get("training_data") or TrainingData(**sources)
        if not data.episodes and data.batch is None:
            return super().update(training_data=data, **arguments)
        data.validate()
        batch = self._make_batch_if_necessary(data)
        trained = {
            policy: own
            for policy, own in batch.policy_batches.items()
            if len(own) and self.should_module_be_updated(policy, batch)
        }
        if not trained or any(policy not in self.module for policy in trained):
            return super().update(batch=batch, **arguments)
        self._run_epochs(trained, batch.env_steps(), report, **arguments)
        return self.metrics.reduce() if report else {}

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Any]:
        # RLlib expects one for every parameter. TD3's resting actor and VDN's mixer have none.
        gradients = super().compute_gradients(loss_per_module, **kwargs)
        return {key: value for key, value in gradients.items() if value is not None}

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        chunks, connectors = training_data.episodes, internals.learner_connectors(self)
        if not chunks:
            return super()._make_batch_if_necessary(training_data)
        scales = self.reward_scales
        if self.fast and columnar.suits(connectors, self.module, chunks):
            batch = columnar.make_batch(connectors, self.module, chunks, scales, self.device)
        else:
            for chunk in chunks if scales else ():
                rewards = np.multiply(
                    chunk.rewards.data, scales.get(chunk.module_id or DEFAULT_MODULE_ID, 1.0)
                )
                chunk.rewards.data = rewards if chunk.is_numpy else list(rewards)
            batch = super()._make_batch_if_necessary(training_data)
        if connectors and isinstance(connectors[-1], GeneralAdvantageEstimation):
            for policy, own in batch.policy_batches.items():
                if Columns.VALUE_TARGETS in own and Columns.LOSS_MASK in own:
                    set_advantages(self.module[policy].unwrapped(), own)
        return batch

    def _run_epochs(
        self,
        batches: Mapping[str, SampleBatch],
        env_steps: int,
        report: bool,
        timesteps: dict[str, Any] | None = None,
        num_epochs: int = 1,
        minibatch_size: int | None = None,
        shuffle_batch_per_epoch: bool = False,
    ) -> None:
        if not minibatch_size and num_epochs > 1:
            minibatch_size = max(map(len, batches.values()))
        shuffle = shuffle_batch_per_epoch and num_epochs > 1
        minibatches = {
            policy: _Minibatches(own, minibatch_size, shuffle) for policy, own in batches.items()
        }
        count = max(own.count(num_epochs) for own in minibatches.values())
        version = internals.advance_weights_version(self)
        self.before_gradient_based_update(timesteps=timesteps or {})
        # RLlib keeps only the last minibatch's figures anyway.
        with self._muting():
            for _ in range(count - report):
                self._step({policy: own.take() for policy, own in minibatches.items()})
        if report:
            last = {policy: own.take() for policy, own in minibatches.items()}
            internals.log_off_policyness(self, last)
            for policy, loss in self._step(last).items():
                self.metrics.log_value((policy, self.TOTAL_LOSS_KEY), loss, window=1)
        steps = {policy: own.steps_taken for policy, own in minibatches.items()}
        self._count(steps, env_steps, count, version)
        self.after_gradient_based_update(timesteps=timesteps or {})

    def _step(self, batch: Batches) -> dict[str, torch.Tensor]:
        losses = self.compute_losses(fwd_out=self.module.forward_train(batch), batch=batch)
        gradients = self.compute_gradients(losses)
        if not (self.muted and self._descend()):
            self.apply_gradients(self.postprocess_gradients(gradients))
        return losses

    def _descend(self) -> bool:
        """Clips and applies the gradients with one norm for each optimiser, if that will do."""
        steps = []
        for policy in self.module.keys():  # noqa: SIM118 (a MultiRLModule is no mapping)
            config = self.config.get_config_for_module(policy)
            for _, optimizer in self.get_optimizers_for_module(policy):
                if not isinstance(optimizer, FusedAdam) or config.grad_clip_by != "global_norm":
                    return False
                if gradients := [own.grad for own in optimizer.moving()]:
                    norm = torch_internals.norm(gradients)
                    if not math.isfinite(norm):
                        return False
                    steps.append(
                        (optimizer, gradients, (config.grad_clip or math.inf) / (norm + 1e-6))
                    )
        for optimizer, gradients, factor in steps:
            if factor < 1:
                torch_internals.multiply(gradients, factor)
            optimizer.step()
        return True

    @contextlib.contextmanager
    def _muting(self) -> Iterator[None]:
        logger, self.metrics = self.metrics, _Muted(self.metrics)
        try:
            yield
        finally:
            self.metrics = logger

    def _count(
        self, steps: Mapping[str, int], env_steps: int, minibatches: int, version: int
    ) -> None:
        """Logs at once what RLlib's counters gain over all the minibatches."""
        log = self.metrics.log_value
        for policy, own in steps.items():
            log((policy, names.WEIGHTS_SEQ_NO), version, window=1)
            log((policy, names.MODULE_TRAIN_BATCH_SIZE_MEAN), own / minibatches, reduce="mean")
        by_module = names.NUM_MODULE_STEPS_TRAINED, names.NUM_MODULE_STEPS_TRAINED_LIFETIME
        by_env = names.NUM_ENV_STEPS_TRAINED, names.NUM_ENV_STEPS_TRAINED_LIFETIME
        for key, (recent, lifetime), gain in (
            *((policy, by_module, own) for policy, own in steps.items()),
            (names.ALL_MODULES, by_module, sum(steps.values())),
            (names.ALL_MODULES, by_env, env_steps * minibatches),
        ):
            log((key, recent), gain, reduce="sum", with_throughput=key == names.ALL_MODULES or None)
            log((key, lifetime), gain, reduce="lifetime_sum", with_throughput=True)


def masked_mean(values: torch.Tensor, real: torch.Tensor | None) -> torch.Tensor:
    return (
        values.mean() if real is None else torch.where(real.bool(), values, 0.0).sum() / real.sum()
    )


def finite(losses: dict[str, Any]) -> dict[str, Any]:
    """RLlib would zero the gradients of such a loss, and train on without learning."""
    for policy, loss in losses.items():
        if isinstance(loss, torch.Tensor) and not math.isfinite(loss.detach().sum()):
            raise TrainingDiverged(f'The loss of "{policy}" is NaN or infinite.')
    return losses


class MaskingLearner(FastLearner):
    """Masks any module's logits in training, as the actor did when it sampled."""

    fast_paths = FastPath.UPDATE

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy, outputs in fwd_out.items():
            mask_output(outputs, Columns.ACTION_DIST_INPUTS, batch[policy].get(MASK))
        losses = self.masked_losses(fwd_out, batch)
        if getattr(self.config, "max_kl", None) is not None:
            for policy, outputs in fwd_out.items():
                losses[policy] = losses[policy] + self._kl_penalty(policy, outputs, batch[policy])
        return finite(losses)

    def masked_losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        return super().compute_losses(fwd_out=outputs, batch=batch)

    def _kl_penalty(self, policy: str, outputs: dict[str, Any], batch: Any) -> Any:
        """Nothing up to `max_kl` from the policy that sampled, and then a steep rise."""
        kind = self.module[policy].unwrapped().get_train_action_dist_cls()
        former, present = (own[Columns.ACTION_DIST_INPUTS] for own in (batch, outputs))
        each = kind.from_logits(former).kl(kind.from_logits(present))
        kl = masked_mean(each, batch.get(Columns.LOSS_MASK))
        self.metrics.log_value((policy, "kl"), kl.detach(), window=1)
        return _KL_PENALTY * (kl - self.config.max_kl) if kl > self.config.max_kl else 0.0


class _Muted:
    """A MetricsLogger that can be read, and takes nothing."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger

    def log_value(self, *_: Any, **__: Any) -> None:
        pass

    log_dict = log_value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)


class _Minibatches:
    """Splits one policy's batch as MiniBatchCyclicIterator does, from the same draws."""

    def __init__(self, batch: SampleBatch, size: int | None, shuffle: bool) -> None:
        self._columns, self._steps = dict(batch), len(batch)
        self._lengths = self._columns.get(Columns.SEQ_LENS)
        self._order = np.arange(self._steps if self._lengths is None else len(self._lengths))
        self._size = size
        if size and self._lengths is not None:
            self._size = max(int(len(self._order) * (size / self._steps)), 1)
        self._shuffle = shuffle
        self._next = 0
        self.steps_taken = 0

    def count(self, epochs: int) -> int:
        return math.ceil(epochs * len(self._order) / self._size) if self._size else 1

    def take(self) -> dict[str, Any]:
        if not self._size:
            self.steps_taken += self._steps
            return dict(self._columns)
        parts, end = [], self._next + self._size
        while end >= len(self._order):
            parts.append(self._order[self._next :])
            self._next, end = 0, end - len(self._order)
            if self._shuffle:
                self._order = self._order[np.random.permutation(len(self._order))]
        rows = torch.from_numpy(np.concatenate([*parts, self._order[self._next : end]]))
        self._next = end
        self.steps_taken += len(rows) if self._lengths is None else int(self._lengths[rows].sum())
        return {name: _take(column, rows) for name, column in self._columns.items()}


def _take(column: Any, rows: torch.Tensor) -> Any:
    if isinstance(column, torch.Tensor):
        return column.index_select(0, rows.to(column.device))
    return tree.map_structure(lambda leaf: leaf[rows], column)
