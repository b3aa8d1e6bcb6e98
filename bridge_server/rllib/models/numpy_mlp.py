"""An MLP's gradients in numpy, which takes half of torch's time unless the layers are wide.

It has no normalisation layers: for those, torch's fused kernels are the faster.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from bridge_server.rllib.models.networks import Encoder, Head

# Each activation, and its slope from the values after it. Both may work in place.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "tanh": (lambda x: np.tanh(x, x), lambda y: np.subtract(1, np.square(y, y), y)),
    "relu": (lambda x: np.maximum(x, 0, out=x), lambda y: y > 0),
    "elu": (
        lambda x: np.maximum(x, np.exp(np.minimum(x, 0)) - 1, out=x),
        lambda y: np.add(np.minimum(y, 0, out=y), 1, y),
    ),
}


class NumpyMlp:
    """Runs an encoder's layers and a head's. Its arrays are views of their parameters."""

    def __init__(self, encoder: Encoder, head: Head) -> None:
        sequence: list[Any] = [*encoder.mlp.sequence(), *head.sequence()]
        self._activations = [_ACTIVATIONS[name] for name in sequence[1::2]]
        parameters = [own for layer in sequence[::2] for own in (layer.weight, layer.bias)]
        self._gradients = [(own, torch.zeros_like(own)) for own in parameters]
        arrays = [own.detach().numpy() for pair in self._gradients for own in pair]
        # For each layer: its weight, that one's gradient, its bias, and that one's gradient.
        self._layers = [arrays[start : start + 4] for start in range(0, len(arrays), 4)]
        self._inputs: list[np.ndarray] = []

    @staticmethod
    def suits(encoder: Encoder, head: Head) -> bool:
        sequence = [*encoder.mlp.sequence(), *head.sequence()]
        return (
            all(isinstance(own, nn.Linear) or own in _ACTIVATIONS for own in sequence)
            and encoder.is_mlp
            and head.output.weight.is_cpu
        )

    def forward(self, values: np.ndarray) -> np.ndarray:
        self._inputs = []
        for index, (weight, _, bias, _) in enumerate(self._layers):
            if index:
                values = self._activations[index - 1][0](values)
            self._inputs.append(values)
            values = values.dot(weight.T)
            values += bias
        return values

    def backward(self, gradient: np.ndarray) -> None:
        """Takes the latest output's gradient, and sets the parameters'."""
        gradient = gradient.astype(np.float32, copy=False)  # A setting may be numpy's float64.
        ones = np.ones(len(gradient), np.float32)  # BLAS sums rows sooner than numpy does.
        for weight, of_weight, _, of_bias in reversed(self._layers):
            inputs = self._inputs.pop()
            gradient.T.dot(inputs, of_weight)
            ones.dot(gradient, of_bias)
            if index := len(self._inputs):
                gradient = gradient.dot(weight)
                gradient *= self._activations[index - 1][1](inputs)
        for parameter, own in self._gradients:
            parameter.grad = own
