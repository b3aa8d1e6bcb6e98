"""The default CNN, for acting only: pixels go straight into a padded canvas that is kept."""

import threading
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from bridge_server.policy.observations import channel_axis


class _Kept(threading.local):
    """Threads may share a loaded policy, so each has a canvas of its own."""

    canvas: np.ndarray = np.empty(0)


class FastCnn:
    """Gives an encoder's output without the four copies that its own first layer makes."""

    def __init__(self, encoder: Any, shape: tuple[int, ...]) -> None:
        (leaf,) = encoder.leaves
        self._mlp, self._cnn, self._scale = encoder.mlp, leaf.cnn, leaf.scale[0]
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
        canvas[:, self._picture[0], self._picture[1]] = images
        # There are far fewer weights to scale than pixels.
        weight = first.weight * self._scale
        padded = torch.from_numpy(canvas).permute(0, 3, 1, 2)
        convolved = functional.conv2d(padded, weight, first.bias, first.stride)
        return self._mlp(self._cnn.finish(convolved))
