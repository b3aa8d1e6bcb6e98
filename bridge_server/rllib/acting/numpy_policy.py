"""A plain policy in numpy: an MLP, and the choice of an action after an MLP or a CNN.

For a few rows, torch spends several times longer on dispatch than on arithmetic, and the
simulator waits for all of it. The noise is torch's, so a seed gives the same actions either way.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns as Column
from torch.nn import functional

from bridge_server.policy.observations import CLIP, beyond_clip, channel_axis, policy_part
from bridge_server.rllib.models.distributions import ILLEGAL_LOGIT, LOG_SQRT_TAU

# Each works in place.
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda values: np.tanh(values, values),
    "relu": lambda values: np.maximum(values, 0, out=values),
    "linear": lambda values: values,
}
# Above this many multiplications, numpy's BLAS starts threads, which take the simulators' cores.
_MOST_PRODUCTS = 2**18
# The canvas for images is kept, so it must stay small.
_MOST_IMAGES = 256
# Python sums this many sooner than numpy has started.
_FEW_CHOICES = 32
_ROWS_AHEAD = 64
_LEAST_NOISE = np.array(1e-20, np.float32)
_CLIP = np.array(CLIP, np.float32)


class NumpyPolicy:
    """Its arrays are views of the module's parameters, so it follows every change of weights."""

    def __init__(self, module: Any) -> None:
        self._module = module
        head, observed = module.policy_head, policy_part(module.observation_space)
        self._log_std = None if head.log_std is None else head.log_std.detach().numpy()
        self._continuous = isinstance(module.action_space, spaces.Box)
        space = module.action_space
        self._ahead = np.empty((0, space.shape[0] if self._continuous else space.n), np.float32)
        self._fast_cnn = None
        if FastCnn.suits(observed):
            self._fast_cnn, self.most_rows = FastCnn(module.encoder, observed.shape), _MOST_IMAGES
        else:
            self._activation = _ACTIVATIONS[module.settings.fcnet_activation]
            (leaf,) = module.encoder.leaves
            self._offset = None if leaf.offset is None else leaf.offset.numpy()[None]
            self._scale = None if leaf.scale is None else leaf.scale.numpy()[None]
            *self._hidden, self._output = [
                # A bias in the shape of one row is added to it without numpy's broadcasting.
                (layer.weight.detach().numpy().T, layer.bias.detach().numpy()[None])
                for layer in [*module.encoder.mlp.layers, head.output]
            ]
            largest = max(weight.size for weight, _ in [*self._hidden, self._output])
            self.most_rows = max(_MOST_PRODUCTS // largest, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must view the copied module's parameters.
        return NumpyPolicy, (self._module,)

    @staticmethod
    def suits(module: Any) -> bool:
        """Takes a module that allows FastPath.ACTING."""
        settings, observed = module.settings, policy_part(module.observation_space)
        if settings.use_lstm or settings.head_fcnet_hiddens or not isinstance(observed, spaces.Box):
            return False
        return isinstance(module.action_space, spaces.Box | spaces.Discrete) and (
            FastCnn.suits(observed)
            or (
                (len(observed.shape), observed.dtype) == (1, np.float32)
                and settings.fcnet_activation in _ACTIVATIONS
                and not settings.fcnet_use_layernorm
            )
        )

    def __call__(
        self, observations: np.ndarray, mask: np.ndarray | None, explore: bool
    ) -> dict[str, np.ndarray] | None:
        """Returns the module's outputs with their actions, or None if they are not finite.

        A choice comes without its log-probability, for which no simulator should wait.
        """
        if self._fast_cnn is None:
            values = observations
            if self._offset is not None:
                values = values - self._offset
                values *= self._scale
                if 1 in (np.abs(values) > _CLIP).tobytes():
                    values = values.clip(-CLIP, CLIP) + beyond_clip(observations)
            for weight, bias in self._hidden:
                values = values.dot(weight)
                values += bias
                self._activation(values)
            logits = values.dot(self._output[0]) + self._output[1]
        else:
            torch.get_num_threads()  # See ModuleActor.forward.
            with torch.no_grad():
                logits = self._module.policy_head.output(self._fast_cnn(observations)).numpy()
        if 0 in np.isfinite(logits).tobytes():
            return None
        if mask is not None:
            logits = np.where(mask, logits, np.float32(ILLEGAL_LOGIT))
        if not self._continuous:
            # The Gumbel-max trick, as in distributions.py.
            scores = logits - self._noise(len(logits)) if explore else logits
            return {Column.ACTION_DIST_INPUTS: logits, Column.ACTIONS: scores.argmax(1)}
        names = Column.ACTION_DIST_INPUTS, Column.ACTIONS, Column.ACTION_LOGP
        return dict(zip(names, self._gaussian(logits, explore), strict=True))

    def draw_ahead(self, rows: int) -> None:
        """Draws the noise for the next call that explores, while no simulator waits for it."""
        if len(self._ahead) < rows:
            # torch's exponential numbers are the same however many are drawn at a time.
            self._ahead = self._noise(rows if self._continuous else max(rows, _ROWS_AHEAD))

    def _noise(self, rows: int) -> np.ndarray:
        ready, self._ahead = self._ahead[:rows], self._ahead[rows:]
        if len(ready) == rows:
            return ready
        shape = rows - len(ready), ready.shape[1]
        if self._continuous:
            drawn = torch.randn(shape).numpy()
        else:
            drawn = np.log(np.maximum(torch.empty(shape).exponential_().numpy(), _LEAST_NOISE))
        return np.concatenate([ready, drawn]) if len(ready) else drawn

    def _gaussian(self, logits: np.ndarray, explore: bool) -> tuple[np.ndarray, ...]:
        size = self._module.action_space.shape[0]
        whole = np.empty((len(logits), 2 * size), np.float32)
        whole[:, : logits.shape[1]] = logits
        mean, log_std = whole[:, :size], whole[:, size:]
        if self._log_std is not None:
            log_std[:] = self._log_std
        limit = self._module.settings.log_std_clip_param
        np.minimum(np.maximum(log_std, -limit), limit, out=log_std)
        noise = self._noise(len(mean)) if explore else np.zeros_like(mean)
        log_p = -np.add.reduce(noise * noise / 2 + log_std + LOG_SQRT_TAU, 1)
        return whole, mean + np.exp(log_std) * noise, log_p


class _Kept(threading.local):
    """Threads may share a loaded policy, so each has a canvas of its own."""

    canvas: np.ndarray = np.empty(0)


class FastCnn:
    """The default CNN, without the four copies that its own first layer makes.

    Pixels go straight into a padded canvas that is kept.
    """

    def __init__(self, encoder: Any, shape: tuple[int, ...]) -> None:
        (leaf,) = encoder.leaves
        self._mlp, self._cnn = encoder.mlp, leaf.cnn
        # For each channel.
        self._offset, self._scale = leaf.offset[0, 0].numpy(), leaf.scale[0, 0, :, None, None]
        (left, right, top, bottom), (height, width, channels) = leaf.cnn.paddings[0], shape
        self._picture = slice(top, top + height), slice(left, left + width)
        self._padded = top + height + bottom, left + width + right, channels
        self._kept = _Kept()

    @staticmethod
    def suits(space: spaces.Box) -> bool:
        return (
            (len(space.shape), space.dtype) == (3, np.uint8)
            and channel_axis(space.shape) == 2
            and not space.low.any()
            and bool((space.high == 255).all())
        )

    def __call__(self, images: np.ndarray) -> torch.Tensor:
        if len(self._kept.canvas) < len(images):
            self._kept.canvas = np.zeros((len(images), *self._padded), np.float32)
        canvas, first = self._kept.canvas[: len(images)], self._cnn.convs[0]
        picture = canvas[:, self._picture[0], self._picture[1]]
        picture[:] = images
        # By whole lines, as numpy is slow along a few channels.
        picture.reshape(*images.shape[:2], -1)[:] -= np.tile(self._offset, images.shape[2])
        # There are far fewer weights to scale than pixels.
        weight = first.weight * self._scale
        padded = torch.from_numpy(canvas).permute(0, 3, 1, 2)
        convolved = functional.conv2d(padded, weight, first.bias, first.stride)
        return self._mlp(self._cnn.finish(convolved))


def log_probabilities(choices: dict[str, np.ndarray]) -> np.ndarray:
    """Takes what a NumpyPolicy gave for a Discrete action."""
    logits, actions = choices[Column.ACTION_DIST_INPUTS], choices[Column.ACTIONS]
    if logits.shape[0] == 1 and logits.size <= _FEW_CHOICES:
        (scores,) = logits.tolist()
        best, total = max(scores), 0.0
        for score in scores:
            total += math.exp(score - best)
        return np.array([scores[actions.item()] - best - math.log(total)], np.float32)
    return logits[np.arange(len(actions)), actions] - np.logaddexp.reduce(logits, 1)
