"""A plain MLP policy, in numpy.

For a few rows, torch spends several times longer on dispatch than on arithmetic, and the
simulator waits for all of it. The noise is torch's, so a seed gives the same actions either way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns as Column

from bridge_server.rllib.distributions import ILLEGAL_LOGIT, LOG_SQRT_TAU
from bridge_server.rllib.modules import ActorCritic, PolicyModule

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
    "linear": lambda values: values,
}
# Above this many multiplications, numpy's BLAS starts threads, which take the simulators' cores.
_MOST_PRODUCTS = 2**18


class Reflex:
    """Its arrays are views of the module's parameters, so it follows every change of weights."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._activation = _ACTIVATIONS[module.settings.fcnet_activation]
        head = module.policy_head
        *self._hidden, self._output = [
            (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
            for layer in [*module.encoder.mlp.layers, head.output]
        ]
        self._log_std = None if head.log_std is None else head.log_std.detach().numpy()
        self._continuous = isinstance(module.action_space, spaces.Box)
        largest = max(weight.size for weight, _ in [*self._hidden, self._output])
        self.most_rows = max(_MOST_PRODUCTS // largest, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must view the copied module's parameters.
        return Reflex, (self._module,)

    @staticmethod
    def suits(module: Any) -> bool:
        if type(module) not in (ActorCritic, PolicyModule):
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

    def __call__(
        self, observations: np.ndarray, mask: np.ndarray | None, explore: bool
    ) -> dict[str, np.ndarray] | None:
        """Returns the module's outputs with their actions, or None if they are not finite."""
        values = observations
        for weight, bias in self._hidden:
            values = self._activation(values.dot(weight) + bias)
        logits = values.dot(self._output[0]) + self._output[1]
        if np.count_nonzero(np.isfinite(logits)) < logits.size:
            return None
        if mask is not None:
            logits = np.where(mask, logits, np.float32(ILLEGAL_LOGIT))
        draw = self._gaussian if self._continuous else _choice
        names = Column.ACTION_DIST_INPUTS, Column.ACTIONS, Column.ACTION_LOGP
        return dict(zip(names, draw(logits, explore), strict=True))

    def _gaussian(self, logits: np.ndarray, explore: bool) -> tuple[np.ndarray, ...]:
        size = self._module.action_space.shape[0]
        whole = np.empty((len(logits), 2 * size), np.float32)
        whole[:, : logits.shape[1]] = logits
        mean, log_std = whole[:, :size], whole[:, size:]
        if self._log_std is not None:
            log_std[:] = self._log_std
        limit = self._module.settings.log_std_clip_param
        np.minimum(np.maximum(log_std, -limit), limit, out=log_std)
        noise = torch.randn(mean.shape).numpy() if explore else np.zeros_like(mean)
        log_p = -np.add.reduce(noise * noise / 2 + log_std + LOG_SQRT_TAU, 1)
        return whole, mean + np.exp(log_std) * noise, log_p


def _choice(logits: np.ndarray, explore: bool) -> tuple[np.ndarray, ...]:
    log_p = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    scores = logits
    if explore:  # The Gumbel-max trick, as in distributions.py.
        scores = log_p - np.log(np.maximum(torch.empty(logits.shape).exponential_().numpy(), 1e-20))
    actions = scores.argmax(1)
    return logits, actions, log_p[np.arange(len(actions)), actions]
