"""Fits a first layer to the features that our encoders give it.

RLlib and we differ in the order of Dict keys, in scaling integers, and in normalising categories.
Each difference is affine, so the layer's weights can absorb it.
"""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from bridge_client.wire.layout import Layout, Leaf
from bridge_client.wire.masks import choice_counts
from bridge_client.wire.spaces import sort_keys
from bridge_server.importing.saved import Filter, Parameter, Refusal, SavedPolicy
from bridge_server.policy.observations import CLIP, EPSILON, WIDEST_SCALED, channel_axis, is_image


class _Inputs(NamedTuple):
    """RLlib's inputs at `columns` are our features times `scale`, plus `offset`."""

    columns: np.ndarray
    scale: np.ndarray
    offset: np.ndarray


def fit_inputs(policy: SavedPolicy, notes: list[str]) -> dict[str, np.ndarray]:
    """Changes the policy's first layers in place, and returns the state of its normaliser."""
    space = policy.role.observation_space
    theirs = Layout(space, "observation").leaves
    widths = [sum(choice_counts(leaf.space)) or leaf.size for leaf in theirs]
    starts = dict(zip((leaf.path for leaf in theirs), np.cumsum([0, *widths]), strict=False))
    if policy.filter and len(policy.filter.mean) != sum(widths):
        raise Refusal("its MeanStdFilter sees categories as numbers, before they are one-hot.")
    convolves = "encoder.leaves.0.cnn.convs.0.weight" in policy.parameters
    parts = []
    normalizer: dict[str, np.ndarray] = {}
    for number, leaf in enumerate(Layout(sort_keys(space), "observation").leaves):
        _check_leaf(leaf, convolves)
        columns = starts[leaf.path] + np.arange(sum(choice_counts(leaf.space)) or leaf.size)
        scale, offset = np.ones(len(columns)), np.zeros(len(columns))
        if policy.filter is None:
            if leaf.is_box and leaf.dtype.kind in "iu":
                low, high = leaf.low.astype(float).ravel(), leaf.high.astype(float).ravel()
                scaled = (high > low) & (high - low < WIDEST_SCALED)
                scale, offset = np.where(scaled, high - low, 1), np.where(scaled, low, 0)
        elif isinstance(space, spaces.Box) and leaf.dtype.kind != "f":
            raise Refusal("its MeanStdFilter rounds its results, as the observations are integers.")
        elif leaf.is_box:
            normalizer |= _normalizer(policy.filter, columns, leaf, number)
        else:
            offset, one = (_filtered(policy.filter, columns, value) for value in (0, 1))
            scale = one - offset
            notes.append(f"The statistics of {leaf.label} stop adapting: it is a category.")
        parts.append(_Inputs(columns, scale, offset))
    if normalizer and policy.filter and policy.filter.clip != CLIP:
        notes.append(
            f"The MeanStdFilter's clip of {policy.filter.clip}: normalised observations are now "
            f"clipped at {CLIP:g} standard deviations."
        )
    inputs = _Inputs(*map(np.concatenate, zip(*parts, strict=True)))
    of_encoders = _first_layers(policy, "encoder", "value_encoder")
    # A linear policy has nothing but its heads.
    for weight, bias in of_encoders or _first_layers(policy, "policy_head", "value_head"):
        if convolves:
            _scale_pixels(weight, inputs, theirs[0])
        else:
            _absorb(weight, bias, inputs)
    return normalizer


def _check_leaf(leaf: Leaf, convolves: bool) -> None:
    if is_image(leaf.space) and not convolves:
        raise Refusal(f"it flattens {leaf.label}, which our networks read as an image.")
    if convolves and channel_axis(leaf.shape) != 2:
        raise Refusal(f"our networks take the first axis of the shape {leaf.shape} for channels.")
    if not leaf.is_box and np.any(leaf.low):
        raise Refusal(f"{leaf.label} does not count from 0, which RLlib's models do not allow for.")


def _normalizer(
    saved: Filter, columns: np.ndarray, leaf: Leaf, number: int
) -> dict[str, np.ndarray]:
    return {
        f"{number}/count": np.array(saved.samples),
        f"{number}/mean": saved.mean[columns].reshape(leaf.shape),
        # RLlib adds its small number after the root, and we add ours before.
        f"{number}/variance": (saved.divisor[columns] ** 2 - EPSILON).reshape(leaf.shape),
    }


def _filtered(saved: Filter, columns: np.ndarray, value: float) -> np.ndarray:
    limit = saved.clip or np.inf
    return ((value - saved.mean[columns]) / saved.divisor[columns]).clip(-limit, limit)


def _first_layers(policy: SavedPolicy, *networks: str) -> list[tuple[Parameter, Parameter]]:
    layers = []
    for network in networks:
        for pattern in ("leaves.0.cnn.convs.0.{}", "mlp.layers.0.{}", "lstm.{}_ih_l0", "output.{}"):
            weight, bias = (f"{network}.{pattern.format(kind)}" for kind in ("weight", "bias"))
            if weight in policy.parameters:
                layers.append((policy.parameters[weight], policy.parameters[bias]))
                break
    return layers


def _absorb(weight: Parameter, bias: Parameter, inputs: _Inputs) -> None:
    if weight.value.shape[1] != len(inputs.columns):
        raise Refusal(
            f"its model has {weight.value.shape[1]} inputs, and its observation space gives "
            f"{len(inputs.columns)}."
        )
    weight.rearrange(lambda array: array[:, inputs.columns])
    bias.value = bias.value + weight.value @ inputs.offset
    _scale(weight, inputs.scale)


def _scale_pixels(weight: Parameter, inputs: _Inputs, leaf: Leaf) -> None:
    by_channel = inputs.scale.reshape(-1, leaf.shape[2])
    # An offset would move the zeros that pad the image, too.
    if inputs.offset.any() or (by_channel != by_channel[0]).any():
        raise Refusal("the bounds of its integer image do not start at 0, or differ by pixel.")
    _scale(weight, by_channel[0][:, None, None])


def _scale(weight: Parameter, scale: np.ndarray) -> None:
    weight.value = weight.value * scale
    if (scale != 1).any():  # Adam's moments are those of gradients in the former units.
        weight.adam = {}
