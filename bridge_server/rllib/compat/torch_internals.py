"""Every private name of torch that the bridge uses."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

_TORCHS_OWN = torch.use_deterministic_algorithms


@contextlib.contextmanager
def without_compiler() -> Iterator[None]:
    """For RLlib's seeding: torch's switch for determinism imports the compiler, only to tell it."""
    vars(torch)["use_deterministic_algorithms"] = torch._C._set_deterministic_algorithms
    try:
        yield
    finally:
        torch.use_deterministic_algorithms = _TORCHS_OWN


def norm(tensors: list[torch.Tensor]) -> float:
    return math.hypot(*torch.stack(torch._foreach_norm(tensors)).tolist())


def adam(
    parameters: list[Any], states: list[dict[str, Any]], group: dict[str, Any], divisor: float
) -> None:
    steps, (beta1, beta2) = [state["step"] for state in states], group["betas"]
    torch._foreach_add_(steps, steps[0].new_ones(()), alpha=1)
    torch._fused_adam_(
        parameters,
        [parameter.grad for parameter in parameters],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        steps,
        lr=float(group["lr"]),
        beta1=beta1,
        beta2=beta2,
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=False,
        grad_scale=None if divisor == 1 else parameters[0].new_full((), divisor),
    )


def lerp(tensors: list[torch.Tensor], ends: list[torch.Tensor], share: float) -> None:
    torch._foreach_lerp_(tensors, ends, share)
