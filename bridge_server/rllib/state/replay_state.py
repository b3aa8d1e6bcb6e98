"""Replay buffers to and from the parts of a checkpoint. Each segment is a part of its own."""

from collections import defaultdict
from collections.abc import Container, Mapping

import numpy as np

from bridge_server.checkpoints import SEGMENT_PREFIX, Checkpoint
from bridge_server.rllib.learning.replay import ReplayBuffer, Segment

_PRIORITIES = "priorities"
# Release 0.1 wrote all the buffers as this one part.
_WHOLE = "replay"


def save(buffers: Mapping[str, ReplayBuffer], checkpoint: Checkpoint, held: Container[str]) -> None:
    """The parts that are `held` by an earlier checkpoint are only named."""
    for policy, buffer in buffers.items():
        for name, serials in buffer.segments().items():
            if (part := SEGMENT_PREFIX + name) in held:
                checkpoint.unchanged.append(part)
            else:
                columns = buffer.segment(serials).items()
                checkpoint.tensors[part] = {f"{policy}/{key}": own for key, own in columns}
        if buffer.alpha:
            priorities = checkpoint.tensors.setdefault(_PRIORITIES, {})
            priorities |= {f"{policy}/{key}": own for key, own in buffer.priorities().items()}


def read(saved: Checkpoint) -> dict[str, tuple[list[Segment], Segment]]:
    """For each buffer, its segments and its priorities, which may be empty."""
    segments = defaultdict(list)
    for part, tensors in saved.tensors.items():
        if part.startswith(SEGMENT_PREFIX):
            for policy, segment in _by_policy(tensors).items():
                segments[policy].append(segment)
    priorities = _by_policy(saved.tensors.get(_PRIORITIES, {}))
    for policy, whole in _by_policy(saved.tensors.get(_WHOLE, {})).items():
        following, first = whole.pop("next"), {"first": np.array(0)}
        ahead = np.where(following < 0, 0, following - np.arange(len(following)))
        priorities[policy] = {**first, "values": whole.pop("priorities")}
        segments[policy].append({**whole, **first, "ahead": ahead})
    return {policy: (own, priorities.get(policy, {})) for policy, own in segments.items()}


def _by_policy(tensors: Mapping[str, np.ndarray]) -> dict[str, Segment]:
    grouped: dict[str, Segment] = defaultdict(dict)
    for name, value in tensors.items():
        policy, _, key = name.partition("/")
        grouped[policy][key] = value
    return grouped
