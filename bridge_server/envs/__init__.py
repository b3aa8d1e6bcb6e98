"""Simulators as Gymnasium and PettingZoo environments, for any trainer."""

from typing import TYPE_CHECKING, Any

from bridge_server.envs.single import BridgeEnv
from bridge_server.envs.vector import BridgeVectorEnv

if TYPE_CHECKING:
    from bridge_server.envs.parallel import BridgeParallelEnv

__all__ = ["BridgeEnv", "BridgeParallelEnv", "BridgeVectorEnv"]


def __getattr__(name: str) -> Any:
    if name != "BridgeParallelEnv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # PettingZoo is an extra.
    from bridge_server.envs.parallel import BridgeParallelEnv

    return BridgeParallelEnv
