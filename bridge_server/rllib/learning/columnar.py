"""The batch that RLlib's default learner connectors make of chunks, made by whole columns.

It serves PPO, APPO and IMPALA with no LSTM. Each chunk ends in an extra row to bootstrap from,
which the loss leaves out. The learner makes the advantages of the values and their targets.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.connectors import learner as stock
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

_DEFAULTS = [
    stock.AddOneTsToEpisodesAndTruncate,
    stock.AddObservationsFromEpisodesToBatch,
    stock.AddColumnsFromEpisodesToTrainBatch,
    stock.AddTimeDimToBatchAndZeroPad,
    stock.AddStatesFromEpisodesToBatch,
    stock.BatchIndividualItems,
    stock.NumpyToTensor,
]


def suits(connectors: Sequence[Any], modules: Any, chunks: list[Any]) -> bool:
    kinds = [type(connector) for connector in connectors]
    return (
        [kind for kind in kinds if kind is not stock.AgentToModuleMapping]
        in (_DEFAULTS, [*_DEFAULTS, stock.GeneralAdvantageEstimation])
        and not modules.is_stateful()
        and all(isinstance(own, SingleAgentEpisode) and own.is_numpy and len(own) for own in chunks)
    )


def make_batch(
    connectors: Sequence[Any],
    modules: Any,
    chunks: list[Any],
    reward_scales: Mapping[str, float],
    device: Any,
) -> MultiAgentBatch:
    grouped = defaultdict(list)
    for chunk in chunks:
        grouped[chunk.module_id or DEFAULT_MODULE_ID].append(chunk)
    batches = {}
    for policy, own in grouped.items():
        arrays = _columns(own)
        arrays[Columns.REWARDS] *= reward_scales.get(policy, 1.0)
        batch = convert_to_torch_tensor(arrays, device)
        if isinstance(estimator := connectors[-1], stock.GeneralAdvantageEstimation):
            with torch.no_grad():
                values = modules[policy].compute_values(batch).cpu().numpy()
            batch |= convert_to_torch_tensor(_estimates(arrays, values, estimator), device)
        batches[policy] = SampleBatch(batch)
    return MultiAgentBatch(batches, sum(len(chunk) + 1 for chunk in chunks))


def _columns(chunks: list[SingleAgentEpisode]) -> dict[str, Any]:
    lengths = np.array([len(chunk) for chunk in chunks])
    extra = np.cumsum(lengths + 1) - 1
    real = np.ones(extra[-1] + 1, bool)
    real[extra] = False
    # For each row, its step. An extra row repeats the one before it.
    steps = np.cumsum(real) - 1
    terminated, truncated = np.zeros((2, len(real)), bool)
    terminated[extra - 1] = [chunk.is_terminated for chunk in chunks]
    truncated[extra - 1] = [chunk.is_truncated or not chunk.is_done for chunk in chunks]
    rewards = np.concatenate([chunk.get_rewards() for chunk in chunks])[steps]
    columns = {
        Columns.OBS: _joined([chunk.get_observations() for chunk in chunks]),
        Columns.ACTIONS: _joined([chunk.get_actions() for chunk in chunks], steps),
        Columns.REWARDS: np.where(real, rewards, 0).astype(np.float32),
        Columns.TERMINATEDS: terminated,
        Columns.TRUNCATEDS: truncated,
        Columns.LOSS_MASK: real,
    }
    for name in chunks[0].extra_model_outputs:
        if all(name in chunk.extra_model_outputs for chunk in chunks):
            parts = [chunk.get_extra_model_outputs(name) for chunk in chunks]
            columns[name] = _joined(parts, steps)
    return columns


def _joined(parts: list[Any], rows: Any = slice(None)) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[rows]
    return tree.map_structure(lambda *leaves: np.concatenate(leaves)[rows], *parts)


def _estimates(columns: dict[str, Any], values: np.ndarray, estimator: Any) -> dict[str, Any]:
    steps = (columns[name] for name in (Columns.REWARDS, Columns.TERMINATEDS, Columns.TRUNCATEDS))
    targets = compute_value_targets(values, *steps, estimator.gamma, estimator.lambda_)
    return {Columns.VF_PREDS: values, Columns.VALUE_TARGETS: targets}
