"""The fast learner, and what the bridge adds to every learner: masks, and a check of the loss.

The fast learner makes RLlib's update from columns, without the bookkeeping for each minibatch that
outweighs a small network. It steps aside for any code of the user's own. Tests hold it to RLlib's.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.connectors import learner as connectors
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.utils import metrics as names

from bridge_server.errors import TrainingDiverged
from bridge_server.policy.actions import MASK
from bridge_server.rllib.compat import internals, introspection
from bridge_server.rllib.learning.adam import FusedAdam
from bridge_server.rllib.learning.columnar import as_tensors, columns_of
from bridge_server.rllib.learning.minibatches import Minibatches
from bridge_server.rllib.models.distributions import mask_output
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths
from bridge_server.sampling.chunk import Chunk

# For each policy, its columns.
Batches = dict[str, dict[str, Any]]

_DEFAULT_CONNECTORS = {
    connectors.AddOneTsToEpisodesAndTruncate,
    connectors.AddObservationsFromEpisodesToBatch,
    connectors.AddColumnsFromEpisodesToTrainBatch,
    connectors.AddTimeDimToBatchAndZeroPad,
    connectors.AddStatesFromEpisodesToBatch,
    connectors.AgentToModuleMapping,
    connectors.BatchIndividualItems,
    connectors.NumpyToTensor,
    connectors.GeneralAdvantageEstimation,
}
_SOURCES = {"training_data", "episodes", "batch"}
_OPTIONS = {"timesteps", "num_epochs", "minibatch_size", "shuffle_batch_per_epoch"}
# For each unit of KL beyond `max_kl`: several times what standardised advantages can gain by it.
KL_PENALTY = 10.0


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
            or callable(config.policies_to_train)  # It is shown RLlib's batch.
            or internals.own_parts(config)["learner_connector"]
            or not config.add_default_connectors_to_learner_pipeline
            or internals.has_scalers_or_schedulers(self)
        )

    @property
    def takes_chunks(self) -> bool:
        """Otherwise it needs episodes: for an LSTM's sequences, or for code of the user's own."""
        kinds = {type(connector) for connector in internals.learner_connectors(self)}
        return self.fast and kinds <= _DEFAULT_CONNECTORS and not self.module.is_stateful()

    @property
    def muted(self) -> bool:
        """Whether the metrics of the present minibatch are thrown away."""
        return isinstance(self.metrics, _Muted)

    def make_adam(self, parameters: list[Any], **options: Any) -> torch.optim.Adam:
        return (FusedAdam if self.fast else torch.optim.Adam)(parameters, **options)

    def register_optimizer(self, *, optimizer: Any, params: Any, **arguments: Any) -> None:
        if introspection.is_exactly(optimizer, torch.optim.Adam) and self.fast:
            optimizer = FusedAdam(params, **{n: optimizer.defaults[n] for n in ("betas", "eps")})
        super().register_optimizer(optimizer=optimizer, params=params, **arguments)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = self.get_parameters(self.module[module_id])
        self.register_optimizer(
            module_id=module_id,
            optimizer=self.make_adam(parameters),
            params=parameters,
            lr_or_lr_schedule=config.lr,
        )

    def update(self, *args: Any, report: bool = True, **arguments: Any) -> Any:
        """For RLlib's episodes and batches."""
        if args or not self.fast or arguments.keys() - _SOURCES - _OPTIONS:
            return super().update(*args, **arguments)
        sources = {name: arguments.pop(name) for name in _SOURCES & arguments.keys()}
        data = sources.get("training_data") or TrainingData(**sources)
        if not data.episodes and data.batch is None:
            return super().update(training_data=data, **arguments)
        batch = self._make_batch_if_necessary(data)
        steps = {policy: len(own) for policy, own in batch.policy_batches.items()}
        columns = {policy: dict(own) for policy, own in batch.policy_batches.items()}
        return self.fit(columns, batch.env_steps(), steps, report=report, **arguments)

    def fit_chunks(self, chunks: Sequence[Chunk], **options: Any) -> Any:
        grouped = defaultdict(list)
        for chunk in chunks:
            if self.should_module_be_updated(chunk.policy, None):
                grouped[chunk.policy].append(chunk)
        batches = {}
        for policy, own in grouped.items():
            columns = columns_of(own)
            columns[Columns.REWARDS] *= self.reward_scales.get(policy, 1.0)
            batches[policy] = as_tensors(columns, self.device)
            self.add_targets(policy, batches[policy], any(chunk.off_policy for chunk in own))
        return self.fit(batches, sum(len(chunk) + 1 for chunk in chunks), **options)

    def add_targets(self, policy: str, batch: dict[str, Any], off_policy: bool) -> None:
        """Adds to a whole batch of consecutive steps what the loss needs of each."""

    def fit(
        self,
        batches: Batches,
        env_steps: int,
        steps: Mapping[str, int] | None = None,
        *,
        timesteps: dict[str, Any] | None = None,
        num_epochs: int = 1,
        minibatch_size: int | None = None,
        shuffle_batch_per_epoch: bool = False,
        report: bool = True,
    ) -> Any:
        """Takes tensors, and each policy's `steps` if those are not its rows.

        Without `report` it only counts the steps, and returns no metrics.
        """
        steps = steps or {policy: _rows(own) for policy, own in batches.items()}
        trained = [p for p in batches if steps[p] and self.should_module_be_updated(p, None)]
        if not trained:
            return self.metrics.reduce() if report else {}
        if not minibatch_size and num_epochs > 1:
            minibatch_size = max(steps[policy] for policy in trained)
        shuffle = shuffle_batch_per_epoch and num_epochs > 1
        parts = {p: Minibatches(batches[p], steps[p], minibatch_size, shuffle) for p in trained}
        count = max(own.count(num_epochs) for own in parts.values())
        version, logger = internals.advance_weights_version(self), self.metrics
        self.before_gradient_based_update(timesteps=timesteps or {})
        try:
            for left in reversed(range(count)):
                # RLlib keeps only the last minibatch's figures anyway.
                self.metrics = logger if report and not left else _Muted(logger)
                self._step({policy: own.take() for policy, own in parts.items()})
        finally:
            self.metrics = logger
        self._uncounted.append(({p: own.steps_taken for p, own in parts.items()}, env_steps, count))
        if report:
            self._count(version)
        self.after_gradient_based_update(timesteps=timesteps or {})
        return self.metrics.reduce() if report else {}

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Any]:
        # RLlib expects one for every parameter. A resting actor and VDN's mixer have none.
        gradients = super().compute_gradients(loss_per_module, **kwargs)
        return {key: value for key, value in gradients.items() if value is not None}

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        if self.reward_scales:
            for episode in training_data.episodes or ():
                scale = self.reward_scales.get(episode.module_id or DEFAULT_MODULE_ID, 1.0)
                rewards = np.multiply(episode.rewards.data, scale)
                episode.rewards.data = rewards if episode.is_numpy else list(rewards)
        return super()._make_batch_if_necessary(training_data)

    def closed_form(self, module: Any) -> Any:
        """What gives this module's gradients without autograd, or None."""

    @functools.cached_property
    def closed_forms(self) -> dict[str, Any]:
        """For each policy, if all have one. Otherwise autograd runs."""
        modules = self.module.items() if self.fast else ()
        found = {policy: self.closed_form(module) for policy, module in modules}
        return found if all(found.values()) else {}

    def clear_gradients(self, policies: Iterable[str]) -> None:
        for policy in policies:
            for _, optimizer in self.get_optimizers_for_module(policy):
                optimizer.zero_grad()

    def backward(self, batch: Batches) -> dict[str, Any]:
        """Gives the parameters their gradients, and returns the losses."""
        outputs = {policy: self.module[policy].forward_train(own) for policy, own in batch.items()}
        losses = self.compute_losses(fwd_out=outputs, batch=batch)
        self.compute_gradients(losses)
        return losses

    def _step(self, batch: Batches) -> None:
        # A small minibatch may hold only rows to bootstrap from, whose mean loss is 0 / 0.
        if not (batch := {policy: own for policy, own in batch.items() if _has_steps(own)}):
            return
        losses = self.backward(batch)
        if not self._descend():
            self.apply_gradients(self.postprocess_gradients(internals.gradients(self)))
        if not self.muted:
            internals.log_off_policyness(self, batch)
            for policy, loss in losses.items():
                self.metrics.log_value((policy, self.TOTAL_LOSS_KEY), loss, window=1)

    def _descend(self) -> bool:
        """Clips and applies the gradients, unless one is NaN or they are not clipped by norm."""
        moves = []
        for policy in self.module.keys():  # noqa: SIM118 (a MultiRLModule is no mapping)
            config = self.config.get_config_for_module(policy)
            for name, optimizer in self.get_optimizers_for_module(policy):
                if not isinstance(optimizer, FusedAdam) or config.grad_clip_by != "global_norm":
                    return False
                if not math.isfinite(norm := optimizer.gradient_norm()):
                    return False
                self.metrics.log_value((policy, f"gradients_{name}_global_norm"), norm, window=1)
                moves.append((optimizer, (norm + 1e-6) / (config.grad_clip or math.inf)))
        for optimizer, excess in moves:
            optimizer.descend(max(excess, 1.0))
        return True

    @functools.cached_property
    def _uncounted(self) -> list[tuple[dict[str, int], int, int]]:
        """For each update since the last report: its steps by policy, env steps and minibatches."""
        return []

    def _count(self, version: int) -> None:
        """Logs at once what RLlib's counters gain over all the minibatches."""
        log, steps = self.metrics.log_value, Counter[str]()
        for taken, _, _ in self._uncounted:
            steps.update(taken)
        minibatches = sum(count for _, _, count in self._uncounted)
        env_steps = sum(own * count for _, own, count in self._uncounted)
        self._uncounted.clear()
        for policy, own in steps.items():
            log((policy, names.WEIGHTS_SEQ_NO), version, window=1)
            log((policy, names.MODULE_TRAIN_BATCH_SIZE_MEAN), own / minibatches, reduce="mean")
        by_module = names.NUM_MODULE_STEPS_TRAINED, names.NUM_MODULE_STEPS_TRAINED_LIFETIME
        by_env = names.NUM_ENV_STEPS_TRAINED, names.NUM_ENV_STEPS_TRAINED_LIFETIME
        for key, (recent, lifetime), gain in (
            *((policy, by_module, own) for policy, own in steps.items()),
            (names.ALL_MODULES, by_module, steps.total()),
            (names.ALL_MODULES, by_env, env_steps),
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
        if not math.isfinite(loss.detach().sum() if isinstance(loss, torch.Tensor) else loss):
            raise TrainingDiverged(f'The loss of "{policy}" is NaN or infinite.')
    return losses


class MaskingLearner(FastLearner):
    """Masks any module's logits in training, as the actor did when it sampled."""

    fast_paths = FastPath.UPDATE

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy, outputs in fwd_out.items():
            mask_output(outputs, Columns.ACTION_DIST_INPUTS, batch[policy].get(MASK))
        return finite(self.masked_losses(fwd_out, batch))

    def masked_losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        losses = super().compute_losses(fwd_out=outputs, batch=batch)
        for policy in outputs if getattr(self.config, "max_kl", None) is not None else ():
            kind = self.module[policy].unwrapped().get_train_action_dist_cls()
            former, present = (own[policy][Columns.ACTION_DIST_INPUTS] for own in (batch, outputs))
            each = kind.from_logits(former).kl(kind.from_logits(present))
            kl = masked_mean(each, batch[policy].get(Columns.LOSS_MASK))
            self.metrics.log_value((policy, "kl"), kl.detach(), window=1)
            if kl > self.config.max_kl:
                losses[policy] = losses[policy] + KL_PENALTY * (kl - self.config.max_kl)
        return losses


class _Muted:
    """A MetricsLogger that can be read, and takes nothing."""

    def __init__(self, logger: Any) -> None:
        self._logger = logger

    def log_value(self, *_: Any, **__: Any) -> None:
        pass

    log_dict = log_value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)


def _has_steps(columns: dict[str, Any]) -> bool:
    return Columns.LOSS_MASK not in columns or bool(columns[Columns.LOSS_MASK].any())


def _rows(columns: dict[str, Any]) -> int:
    return len(tree.flatten(next(iter(columns.values())))[0])
