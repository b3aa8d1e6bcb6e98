"""A train batch from chunks, by whole columns. It is what RLlib's default connectors make.

Each chunk ends in an extra row to bootstrap from, which the loss leaves out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns

from bridge_server.policy.actions import MASK
from bridge_server.sampling.chunk import Chunk


def columns_of(chunks: Sequence[Chunk]) -> dict[str, Any]:
    extra = np.cumsum([len(chunk) + 1 for chunk in chunks]) - 1
    real = np.ones(extra[-1] + 1, bool)
    real[extra] = False
    # For each row, its step. An extra row repeats the one before it.
    steps = np.cumsum(real) - 1
    terminated, truncated = np.zeros((2, len(real)), bool)
    terminated[extra - 1] = [chunk.terminated for chunk in chunks]
    truncated[extra - 1] = [chunk.truncated or not chunk.done for chunk in chunks]
    rewards = _joined([chunk.rewards for chunk in chunks], steps)
    columns = {
        Columns.OBS: _joined([chunk.observations for chunk in chunks]),
        Columns.ACTIONS: _joined([chunk.actions for chunk in chunks], steps),
        Columns.REWARDS: np.where(real, rewards, 0).astype(np.float32),
        Columns.TERMINATEDS: terminated,
        Columns.TRUNCATEDS: truncated,
        Columns.LOSS_MASK: real,
    }
    for name in chunks[0].outputs:
        if all(name in chunk.outputs for chunk in chunks):
            columns[name] = _joined([chunk.outputs[name] for chunk in chunks], steps)
    if MASK in columns and columns[MASK].all():
        del columns[MASK]  # Each minibatch would pay for it.
    return columns


def as_tensors(nested: Any, device: Any = None) -> Any:
    """As RLlib's convert_to_torch_tensor, in a tenth of the time."""
    if isinstance(nested, dict):
        return {key: as_tensors(value, device) for key, value in nested.items()}
    if isinstance(nested, tuple):
        return tuple(as_tensors(value, device) for value in nested)
    tensor = torch.as_tensor(nested, device=device)
    return tensor.float() if tensor.is_floating_point() else tensor


def _joined(parts: list[Any], rows: Any = slice(None)) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[rows]
    return tree.map_structure(lambda *leaves: np.concatenate(leaves)[rows], *parts)
