"""The fast learner's Adam: torch's fused kernel, which clips the gradients on its way.

torch.optim's wrappers import the compiler, which takes a fifth of the server's start, and they cost
a small network several times as much as the step itself.
"""

import inspect
from typing import Any

import torch

from bridge_server.rllib.compat import torch_internals


class FusedAdam(torch.optim.Adam):
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)

    def __init__(self, parameters: list[torch.Tensor], **options: Any) -> None:
        super().__init__(parameters, fused=True, **options)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.param_groups[0]["params"]:
            parameter.grad = None

    def gradient_norm(self) -> float:
        gradients = [own.grad for own in self._moving()]
        return torch_internals.norm(gradients) if gradients else 0.0

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self.descend(1.0)

    @torch.no_grad()
    def descend(self, divisor: float) -> None:
        """The gradients count as divided by `divisor`. It spares the hooks around `step`."""
        if parameters := self._moving():
            states = [self.state[parameter] or self._start(parameter) for parameter in parameters]
            torch_internals.adam(parameters, states, self.param_groups[0], divisor)

    def _moving(self) -> list[Any]:
        return [own for own in self.param_groups[0]["params"] if own.grad is not None]

    def _start(self, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
        self.state[parameter] = {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
        return self.state[parameter]
