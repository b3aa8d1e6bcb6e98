"""The greedy action of a plain MLP policy, in numpy.

For a row or two, torch spends several times longer on dispatch than on arithmetic, and the
simulator waits for all of it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_server.rllib.modules import ActorCritic

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


class Reflex:
    """Its arrays are views of the module's parameters, so it follows every change of weights."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._activation = _ACTIVATIONS[module.settings.fcnet_activation]
        layers = [*module.encoder.mlp.layers, module.policy_head.output]
        self._layers = [
            (own.weight.detach().numpy().T, own.bias.detach().numpy()) for own in layers
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must view the copied module's parameters.
        return Reflex, (self._module,)

    @staticmethod
    def suits(module: Any) -> bool:
        if type(module) is not ActorCritic:
            return False
        settings, seen = module.settings, module.observation_space
        return (
            isinstance(seen, spaces.Box)
            and (len(seen.shape), seen.dtype) == (1, np.float32)
            and isinstance(module.action_space, spaces.Box | spaces.Discrete)
            and settings.fcnet_activation in _ACTIVATIONS
            and not (
                settings.use_lstm or settings.fcnet_use_layernorm or settings.head_fcnet_hiddens
            )
        )

    def __call__(self, observations: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
        """Returns the model's actions, or None if its numbers are not finite."""
        values = observations
        for weight, bias in self._layers[:-1]:
            values = self._activation(values @ weight + bias)
        weight, bias = self._layers[-1]
        logits = values @ weight + bias
        if not np.isfinite(logits).all():
            return None
        if isinstance(self._module.action_space, spaces.Box):
            return logits[:, : self._module.action_space.shape[0]]
        return (logits if mask is None else np.where(mask, logits, -np.inf)).argmax(axis=1)
