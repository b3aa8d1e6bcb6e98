"""The gradients of SAC's MLPs, without autograd, whose graph costs more than a small network."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridge_server.rllib.models.networks import Encoder

_ATEN = torch.ops.aten
# Each activation in place, and the gradient before it from the gradient and the values after it.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    # torch's sigmoid is three times as fast as its tanh.
    "tanh": (lambda x: (y := x.add_(x).sigmoid_()).add_(y).sub_(1.0), _ATEN.tanh_backward.default),
    "relu": (torch.relu_, lambda g, y: _ATEN.threshold_backward.default(g, y, 0)),
    "elu": (functional.elu_, lambda g, y: _ATEN.elu_backward.default(g, 1, 1, 1, True, y)),
}
# A layer's output, and the way back. That takes the output's gradient, and whether those of the
# input, the weight and the bias are wanted. It returns these three.
_Pass = tuple[Tensor, Callable[[Tensor, list[bool]], Sequence[Any]]]


def _activation(name: str, inputs: Tensor, _: bool) -> _Pass:
    activate, derive = _ACTIVATIONS[name]
    return activate(inputs), lambda gradient, _: (derive(gradient, inputs), None, None)


def _linear(layer: Any, inputs: Tensor, _: bool) -> _Pass:
    weight, bias = layer.weight, layer.bias
    return functional.linear(inputs, weight, bias), lambda gradient, wanted: (
        gradient.mm(weight) if wanted[0] else None,
        gradient.t().mm(inputs) if wanted[1] else None,
        gradient.sum(0) if wanted[2] and bias is not None else None,
    )


def _layer_norm(norm: Any, inputs: Tensor, _: bool) -> _Pass:
    shape, affine = norm.normalized_shape, (norm.weight, norm.bias)
    outputs, *moments = torch.native_layer_norm(inputs, shape, *affine, norm.eps)
    return outputs, lambda gradient, wanted: _ATEN.native_layer_norm_backward.default(
        gradient, inputs, shape, *moments, *affine, wanted
    )


def _batch_norm(norm: Any, inputs: Tensor, learns: bool) -> _Pass:
    weight, running = norm.weight, (norm.running_mean, norm.running_var)
    outputs, *moments = torch.native_batch_norm(
        inputs, weight, norm.bias, *running, learns, norm.momentum, norm.eps
    )
    return outputs, lambda gradient, wanted: _ATEN.native_batch_norm_backward.default(
        gradient, inputs, weight, *running, *moments, learns, norm.eps, wanted
    )


_KINDS: dict[type, Callable[..., _Pass]] = {
    str: _activation,
    nn.Linear: _linear,
    nn.LayerNorm: _layer_norm,
    nn.BatchNorm1d: _batch_norm,
}


class Backpropagation:
    """Runs an encoder's layers and a head's. It needs `torch.no_grad`."""

    def __init__(self, encoder: Encoder, head: Any) -> None:
        layers = [*encoder.mlp.sequence(), *head.sequence()]
        # Whether it can. Otherwise autograd must.
        self.suits = encoder.is_mlp and all(
            own in _ACTIVATIONS for own in layers if isinstance(own, str)
        )
        self._layers = [functools.partial(_KINDS[type(own)], own) for own in layers]
        self._parameters: list[Any] = [
            (None, None) if isinstance(own, str) else (own.weight, own.bias) for own in layers
        ]
        self._ways_back: list[Any] = []
        self._learns = True

    def forward(self, values: Tensor, learns: bool = True) -> Tensor:
        """Unless it `learns`, batch normalisation goes by its running statistics."""
        self._ways_back, self._learns = [], learns
        for layer in self._layers:
            values, back = layer(values, learns)
            self._ways_back.append(back)
        return values

    def backward(self, gradient: Tensor) -> Tensor:
        """Takes the latest output's gradient. Sets the parameters', or else returns the input's."""
        learns = self._learns
        for weight, bias in reversed(self._parameters):
            back: Any = self._ways_back.pop()
            wanted = [bool(self._ways_back) or not learns, learns, learns]
            gradient, of_weight, of_bias = back(gradient, wanted)
            if of_weight is not None:
                weight.grad = of_weight
            if of_bias is not None:
                bias.grad = of_bias
        return gradient
