"""The default networks, built from a space. They are plain torch.

Checkpoints store their parameters by these attribute names, so the names must not change.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from bridge_client.wire.layout import Layout, Leaf
from bridge_client.wire.masks import choice_counts
from bridge_server.config.model_settings import ModelSettings
from bridge_server.errors import SettingError
from bridge_server.policy.actions import bounded, logit_counts
from bridge_server.policy.observations import (
    CLIP,
    WIDEST_SCALED,
    ObservationAndState,
    beyond_clip,
    channel_axis,
    is_image,
    policy_part,
)

# An LSTM's hidden and cell state, each with a row for each sequence.
State = tuple[torch.Tensor, torch.Tensor]

# More values of images than the first go through a CNN in parts of the second.
_MOST_PIXELS, _PIXELS_OF_PART = 2**25, 2**22
_ACTIVATIONS: dict[str, Any] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "swish": functional.silu,
    "linear": nn.Identity().forward,
}


class Mlp(nn.Module):
    """Layers that each end in the activation. With no sizes it changes nothing."""

    def __init__(self, inputs: int, sizes: Sequence[int], activation: str, norm: bool) -> None:
        super().__init__()
        widths = [inputs, *sizes]
        self.layers: Any = nn.ModuleList(map(nn.Linear, widths, sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(size, eps=1e-3) for size in sizes if norm)
        self.size = widths[-1]
        self._activation, self._norm = activation, norm

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self.layers):
            values = functional.linear(values, layer.weight, layer.bias)
            values = self.norms[index](values) if self._norm else values
            values = _ACTIVATIONS[self._activation](values)
        return values

    def sequence(self) -> list[nn.Module | str]:
        """What `forward` applies, with the activation by its name."""
        pairs = itertools.zip_longest(self.layers, self.norms)
        return [own for pair in pairs for own in (*pair, self._activation) if own is not None]


class Cnn(nn.Module):
    """Reads an image of any size, with its channels first, last or absent."""

    def __init__(self, shape: tuple[int, ...], settings: ModelSettings) -> None:
        super().__init__()
        self._shape = shape if len(shape) == 3 else (*shape, 1)
        self._channels_last = channel_axis(self._shape) == 2
        self._activation = _ACTIVATIONS[settings.conv_activation]
        channels, *sides = np.roll(self._shape, int(self._channels_last)).tolist()
        self.convs = nn.ModuleList()
        self.paddings: list[list[int]] = []
        for outputs, kernel, stride, *padding in settings.conv_filters or _default_filters(sides):
            conv = nn.Conv2d(channels, outputs, kernel, stride)
            pads: list[int] = []
            for axis, (span, step) in enumerate(zip(conv.kernel_size, conv.stride, strict=True)):
                side = sides[axis]
                extra = 0 if padding == ["valid"] else (-(-side // step) - 1) * step + span - side
                # torch.pad lists the last axis first.
                pads = [extra // 2, extra - extra // 2, *pads]
                sides[axis] = (side + extra - span) // step + 1
            if min(sides) < 1:
                raise SettingError("model.conv_filters", f"they shrink {shape} to nothing.")
            self.convs.append(conv)
            self.paddings.append(pads)
            channels = outputs
        ending = [settings.image_features] if settings.image_features else []
        self.ending = Mlp(channels * math.prod(sides), ending, settings.conv_activation, norm=False)
        self.size = self.ending.size

    def forward(self, flat: torch.Tensor) -> torch.Tensor:
        images = flat.reshape(-1, *self._shape)
        if self._channels_last:
            images = images.permute(0, 3, 1, 2)
        features = self.finish(self.convs[0](functional.pad(images, self.paddings[0])))
        return features.reshape(*flat.shape[:-1], self.size)

    def finish(self, convolved: torch.Tensor) -> torch.Tensor:
        """Takes the first convolution's output."""
        images = self._activation(convolved)
        for index in range(1, len(self.convs)):
            images = functional.pad(images, self.paddings[index])
            images = self._activation(self.convs[index](images))
        return self.ending(images.permute(0, 2, 3, 1).flatten(1))


def _default_filters(sides: Sequence[int]) -> list[Any]:
    """Shrinks the longer side to 6 or less."""
    side = max(sides)
    filters = [(16, 8, 4) if side >= 48 else (16, 4, 2) if side >= 12 else (16, 3, 1)]
    while (side := math.ceil(side / filters[-1][2])) > 6:
        filters.append((32, 4, 2))
    return filters


def statistics_shape(leaf: Leaf) -> tuple[int, ...]:
    """A CNN reads all pixels alike, so an image has one mean and spread for each channel."""
    if not is_image(leaf.space):
        return leaf.shape
    channels = channel_axis(leaf.shape) if len(leaf.shape) == 3 else None
    return tuple(side if axis == channels else 1 for axis, side in enumerate(leaf.shape))


@dataclass
class Scaled:
    """A leaf's values, which an export has scaled and clipped with nodes of its own."""

    values: torch.Tensor


class LeafFeatures(nn.Module):
    """One leaf as a vector: categories one-hot, numbers scaled, images through a CNN.

    Until it is `fit` to statistics, integers go from 0 to 1 and floats are left as they are.
    """

    def __init__(self, leaf: Leaf, settings: ModelSettings) -> None:
        super().__init__()
        self._rank, self._width = len(leaf.shape), leaf.size
        counts = choice_counts(leaf.space)
        self.cnn = Cnn(leaf.shape, settings) if is_image(leaf.space) else None
        self.size = self.cnn.size if self.cnn else sum(counts) or leaf.size
        self.starts: torch.Tensor | None
        self.offset: Any
        self.scale: Any
        starts = torch.tensor([0, *counts[:-1]]).cumsum(0) if counts else None
        self.register_buffer("starts", starts, persistent=False)
        self.normalizes = normalizes = leaf.is_box and settings.normalize_inputs
        whole = leaf.is_box and leaf.dtype.kind in "iu"
        # Pixels that are integers have bounds already.
        self._clips = normalizes and not (whole and self.cnn)
        self._marks_infinity = normalizes and leaf.takes_infinity
        offset = scale = None
        if normalizes or whole:
            low, high = leaf.low.astype(float), leaf.high.astype(float)
            with np.errstate(over="ignore"):
                known = whole & bounded(leaf) & (high > low) & (high - low < WIDEST_SCALED)
            low, high = np.where(known, low, 0), np.where(known, high, 1)
            corner = tuple(map(slice, statistics_shape(leaf) if normalizes else leaf.shape))
            offset = torch.tensor(low[corner], dtype=torch.float32)
            scale = torch.tensor(1 / (high - low)[corner], dtype=torch.float32)
        self.register_buffer("offset", offset, persistent=normalizes)
        self.register_buffer("scale", scale, persistent=normalizes)

    def fit(self, mean: np.ndarray, spread: np.ndarray) -> None:
        """An element with no spread keeps its scale."""
        scale = np.divide(
            1, spread, out=self.scale.cpu().double().numpy().ravel(), where=spread > 0
        )
        self.offset.copy_(torch.tensor(mean).view_as(self.offset))
        self.scale.copy_(torch.from_numpy(scale).view_as(self.scale))

    def forward(self, values: torch.Tensor | Scaled) -> torch.Tensor:
        if self.cnn is None or torch.jit.is_tracing() or isinstance(values, Scaled):
            return self._features(values)
        if values.numel() <= _MOST_PIXELS:
            return self._features(values)
        # As floats, and with what each layer keeps for the gradient, an image takes ten times its
        # bytes. So many are taken in parts, and each part is computed again for the gradient.
        rows = values.shape[: values.dim() - self._rank]
        parts = values.flatten(0, len(rows) - 1).split(max(_PIXELS_OF_PART // self._width, 1))
        compute: Any = self._features
        if torch.is_grad_enabled():
            compute = functools.partial(checkpoint, self._features, use_reentrant=False)
        return torch.cat([compute(part) for part in parts]).reshape(*rows, self.size)

    def _features(self, values: torch.Tensor | Scaled) -> torch.Tensor:
        flat = values.values if isinstance(values, Scaled) else self._scaled(values)
        if self._rank != 1:
            flat = flat.reshape(*flat.shape[: flat.dim() - self._rank], self._width)
        if self.starts is not None:
            one_hot = torch.zeros(*flat.shape[:-1], self.size, device=flat.device)
            return one_hot.scatter(-1, flat.long() + self.starts, 1.0)
        return flat.float() if self.cnn is None else self.cnn(flat.float())

    def _scaled(self, values: torch.Tensor) -> torch.Tensor:
        scaled = values if self.offset is None else (values.float() - self.offset) * self.scale
        if self._clips:
            scaled = scaled.clamp(-CLIP, CLIP)
        return scaled + beyond_clip(values.float()) if self._marks_infinity else scaled


class Encoder(nn.Module):
    """Joins the features of all leaves, and passes them through an MLP and maybe an LSTM.

    Of an ObservationAndState, only one that is `privileged` reads the state.
    """

    def __init__(
        self,
        space: spaces.Space,
        settings: ModelSettings,
        extra_inputs: int = 0,
        *,
        privileged: bool = False,
    ) -> None:
        super().__init__()
        self._skips_state = isinstance(space, ObservationAndState) and not privileged
        self._layout = Layout(space if privileged else policy_part(space), "observation")
        leaves = [LeafFeatures(leaf, settings) for leaf in self._layout.leaves]
        self.leaves: Any = nn.ModuleList(leaves)
        self.mlp = Mlp(
            sum(leaf.size for leaf in leaves) + extra_inputs,
            settings.fcnet_hiddens,
            settings.fcnet_activation,
            settings.fcnet_use_layernorm,
        )
        self.lstm = None
        self.size = self.mlp.size
        if settings.use_lstm:
            self.lstm = nn.LSTM(self.size, settings.lstm_cell_size, batch_first=True)
            self.size = settings.lstm_cell_size

    @property
    def is_mlp(self) -> bool:
        """Whether all of its parameters are the MLP's."""
        return self.lstm is None and all(leaf.cnn is None for leaf in self.leaves)

    def fit(self, statistics: Mapping[int, tuple[np.ndarray, np.ndarray]]) -> None:
        """Takes means and spreads by the index of a leaf. The state's leaves come last."""
        for index, leaf in enumerate(self.leaves):
            if index in statistics:
                leaf.fit(*statistics[index])

    def features(self, observation: Any) -> torch.Tensor:
        values = self._layout.split(observation[0] if self._skips_state else observation)
        parts = [leaf(value) for leaf, value in zip(self.leaves, values, strict=True)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def forward(self, observation: Any) -> torch.Tensor:
        return self.mlp(self.features(observation))

    def remember(self, encoded: torch.Tensor, state: State) -> tuple[torch.Tensor, State]:
        """Runs the LSTM over [sequence, time, feature]."""
        assert self.lstm is not None
        outputs, (hidden, cell) = self.lstm(encoded, (state[0][None], state[1][None]))
        return outputs, (hidden[0], cell[0])


class Head(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: ModelSettings) -> None:
        super().__init__()
        self.mlp = Mlp(
            inputs,
            settings.head_fcnet_hiddens,
            settings.head_fcnet_activation,
            settings.head_fcnet_use_layernorm,
        )
        self.output = nn.Linear(self.mlp.size, outputs)

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        return self.output(self.mlp(encoded))

    def sequence(self) -> list[nn.Module | str]:
        return [*self.mlp.sequence(), self.output]


class ValueHead(Head):
    """It starts at 0, so that no advantage comes from its noise before the first reward."""

    def __init__(self, inputs: int, outputs: int, settings: ModelSettings) -> None:
        super().__init__(inputs, outputs, settings)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)


def _initial_std(settings: ModelSettings, numbers: int) -> float:
    """Few motors need wide noise to find a gait. On many at once, it hides the better ones."""
    if settings.initial_std != "auto":
        return settings.initial_std
    return min(max(3 / (numbers or 1), 0.5), 1.0)


class PolicyHead(Head):
    """Gives the logits of an action space. See bridge_server.policy.actions for their order."""

    def __init__(self, inputs: int, actions: Layout, settings: ModelSettings) -> None:
        spreads = [
            leaf.is_box and index >= leaf.size
            for leaf, count in zip(actions.leaves, logit_counts(actions), strict=True)
            for index in range(count)
        ]
        free = sum(spreads) if settings.free_log_std else 0
        super().__init__(inputs, len(spreads) - free, settings)
        with torch.no_grad():  # The first policy then hardly depends on what it sees.
            self.output.weight *= 0.01
            self.output.bias.zero_()
        self.log_std = nn.Parameter(torch.zeros(free)) if free else None
        self._spreads, self._continuous = spreads, any(spreads)
        self.order: torch.Tensor
        self.limit: torch.Tensor
        order = np.argsort(np.argsort(spreads, kind="stable"))
        limit = np.where(spreads, settings.log_std_clip_param, np.inf)
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.register_buffer("limit", torch.tensor(limit, dtype=torch.float32), persistent=False)
        self.scale_std(_initial_std(settings, sum(spreads)))

    @torch.no_grad()
    def scale_std(self, factor: float) -> None:
        """It stays inside its limit, beyond which it would get no gradient."""
        spreads = torch.tensor(self._spreads)
        own, where = (self.output.bias, spreads) if self.log_std is None else (self.log_std, ...)
        limit = 0.99 * self.limit[spreads]
        own[where] = (own[where] + math.log(factor)).clamp(-limit, limit)

    def forward(self, encoded: torch.Tensor) -> torch.Tensor:
        return self.logits(super().forward(encoded))

    def logits(self, outputs: torch.Tensor) -> torch.Tensor:
        """Takes what the output layer gave."""
        if self.log_std is not None:
            log_std = self.log_std.expand(*outputs.shape[:-1], -1)
            outputs = torch.cat([outputs, log_std], -1)[..., self.order]
        return outputs.clamp(-self.limit, self.limit) if self._continuous else outputs

    def backward(self, logits: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """From the gradient of the logits, sets that of `log_std` and returns the outputs'."""
        if self._continuous:
            gradient = gradient * (logits.abs() < self.limit)
        if self.log_std is None:
            return gradient
        gradient = gradient.index_select(1, self.order.argsort())
        self.log_std.grad = gradient[:, -len(self.log_std) :].sum(0)
        return gradient[:, : -len(self.log_std)]
