"""The gradients of a plain MLP, without autograd, whose graph costs more than a small network."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bridge_server.config.model_settings import ModelSettings
from bridge_server.rllib.models.networks import Encoder, Head

_ATEN = torch.ops.aten
# Each activation in place, and the gradient before it from the gradient and the values after it.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    # torch's sigmoid is three times as fast as its tanh.
    "tanh": (lambda x: (y := x.add_(x).sigmoid_()).add_(y).sub_(1.0), _ATEN.tanh_backward.default),
    "relu": (torch.relu_, lambda g, y: _ATEN.threshold_backward.default(g, y, 0)),
    "elu": (functional.elu_, lambda g, y: _ATEN.elu_backward.default(g, 1, 1, 1, True, y)),
}


class Backpropagation:
    """Runs an encoder's layers and a head's output layer. It needs `torch.no_grad`."""

    def __init__(self, encoder: Encoder, head: Head, settings: ModelSettings) -> None:
        self._layers = [(own.weight, own.bias) for own in [*encoder.mlp.layers, head.output]]
        self._activate, self._derive = _ACTIVATIONS[settings.fcnet_activation]
        self._inputs: list[torch.Tensor] = []

    @staticmethod
    def suits(encoder: Encoder, settings: ModelSettings) -> bool:
        return (
            settings.fcnet_activation in _ACTIVATIONS
            and not (settings.fcnet_use_layernorm or settings.head_fcnet_hiddens)
            and encoder.lstm is None
            and all(leaf.cnn is None for leaf in encoder.leaves)
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        self._inputs = [features]
        for layer in self._layers[:-1]:
            self._inputs.append(self._activate(functional.linear(self._inputs[-1], *layer)))
        return functional.linear(self._inputs[-1], *self._layers[-1])

    def backward(self, gradient: torch.Tensor) -> None:
        """Takes the gradient of the latest output, and sets those of the parameters."""
        for weight, bias in reversed(self._layers):
            inputs = self._inputs.pop()
            weight.grad, bias.grad = gradient.t().mm(inputs), gradient.sum(0)
            if self._inputs:
                gradient = self._derive(gradient.mm(weight), inputs)
