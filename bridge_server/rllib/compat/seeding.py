"""RLlib's seeding, without the import of torch's compiler that it would cause."""

import contextlib
from collections.abc import Iterator

import torch

_TORCHS_OWN = torch.use_deterministic_algorithms


@contextlib.contextmanager
def without_compiler() -> Iterator[None]:
    """torch's own switch for determinism imports the compiler, only to tell it too."""
    vars(torch)["use_deterministic_algorithms"] = torch._C._set_deterministic_algorithms
    try:
        yield
    finally:
        torch.use_deterministic_algorithms = _TORCHS_OWN
