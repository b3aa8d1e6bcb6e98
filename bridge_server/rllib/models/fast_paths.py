"""The short cuts that a module, a learner or an actor allows, by its attribute `fast_paths`.

A short cut skips methods that a subclass may override, so the attribute is not inherited.
"""

import enum

from bridge_server.rllib.compat import introspection


class FastPath(enum.Flag):
    NONE = 0
    # FastLearner's update, in place of RLlib's.
    UPDATE = enum.auto()
    # Early answers, and NumpyPolicy in place of the forward pass.
    ACTING = enum.auto()
    # A trace that takes no mask, and is not held against the module.
    EXPORT = enum.auto()


def fast_paths(kind: type) -> FastPath:
    """What this very class declares. RLlib's stock classes cannot, and allow the update."""
    if introspection.is_stock(kind):
        return FastPath.UPDATE
    return vars(kind).get("fast_paths", FastPath.NONE)
