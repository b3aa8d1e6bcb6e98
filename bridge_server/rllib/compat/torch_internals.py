"""Every private name of torch that the bridge uses."""

import contextlib
import math
from collections.abc import Iterator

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


def multiply(tensors: list[torch.Tensor], factor: float) -> None:
    torch._foreach_mul_(tensors, factor)


def lerp(tensors: list[torch.Tensor], ends: list[torch.Tensor], share: float) -> None:
    torch._foreach_lerp_(tensors, ends, share)
