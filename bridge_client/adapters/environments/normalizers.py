"""Wrappers that scale by running statistics, which no checkpoint or export would hold."""

from collections.abc import Iterator, Sequence
from typing import Any

from bridge_client.adapters.environments.wrappers import has_own, layers
from bridge_client.checking.report import Finding

# Gymnasium's and SB3's names for whether the statistics move.
_SWITCHES = ("update_running_mean", "training")


def findings(env: Any) -> Iterator[Finding]:
    for layer in filter(_is_updating, layers(env)):
        name, own = type(layer).__name__, vars(layer)
        if "obs_rms" in own and own.get("norm_obs", True):
            yield Finding(
                "error",
                "normalizer",
                f"{name} scales observations by running statistics. They differ between copies, "
                "and would be missing from checkpoints and from an exported policy.",
                "Remove that wrapper. The server normalises by itself, and saves its "
                "statistics with the policy.",
            )
        elif own.get("norm_reward", True):
            yield Finding(
                "warning",
                "normalizer",
                f"{name} scales rewards by running statistics, so the returns that are reported, "
                "and by which the best checkpoint is chosen, are not the task's.",
                "Remove that wrapper.",
            )


def freeze(envs: Sequence[Any]) -> None:
    """So that episodes can be repeated, and a check can find what else is wrong."""
    for layer in [layer for env in envs for layer in layers(env) if _is_updating(layer)]:
        for switch in _SWITCHES:
            if has_own(layer, switch):
                setattr(layer, switch, False)


def _is_updating(layer: Any) -> bool:
    keeps_statistics = any(has_own(layer, name) for name in ("obs_rms", "return_rms", "ret_rms"))
    return keeps_statistics and all(getattr(layer, s) for s in _SWITCHES if has_own(layer, s))
