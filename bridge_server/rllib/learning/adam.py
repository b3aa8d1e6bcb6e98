"""torch's fused Adam, without the wrappers for torch.compile.

They import the compiler, which takes a fifth of the server's start, and they cost a small network
as much as the step itself.
"""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.adam import adam


def can_fuse(parameters: Iterable[torch.Tensor]) -> bool:
    """The fused step needs its state on the parameter's device, and in its order in memory.

    A checkpoint restores the count of steps on the CPU, and the moments row by row.
    """
    return all(own.is_cpu and own.is_contiguous() and own.is_floating_point() for own in parameters)


class FusedAdam(torch.optim.Adam):
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)

    def __init__(self, parameters: list[torch.Tensor], eps: float = 1e-8) -> None:
        super().__init__(parameters, eps=eps, fused=True)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.moving():
            parameter.grad = None if set_to_none else parameter.grad.zero_()

    def moving(self) -> list[Any]:
        """The parameters that have a gradient."""
        return [own for own in self.param_groups[0]["params"] if own.grad is not None]

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,), parameters = self.param_groups, self.moving()
        states = [self.state[parameter] or self._start(parameter) for parameter in parameters]
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
        )

    def _start(self, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
        self.state[parameter] = {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
        return self.state[parameter]
