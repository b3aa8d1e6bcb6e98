"""Whether the observations that an algorithm holds fit into this machine's memory."""

import contextlib
import math
from pathlib import Path

import psutil

from bridge_client.wire.layout import Layout
from bridge_server.errors import ConfigError
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.setup.config_builder import ConfigBuilder

# Python, torch and the layers' work on one part of a minibatch.
_BASE_BYTES = 1.2e9
# A container's limit, under version 2 and version 1 of control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BATCH, _CAPACITY = "train_batch_size_per_learner", "replay_buffer_config.capacity"


def machine_bytes() -> float:
    limits = [float(psutil.virtual_memory().total)]
    for file in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # With no limit, it holds "max".
            limits.append(float(Path(file).read_text()))
    return min(limits)


def require_room(builder: ConfigBuilder, policy_map: PolicyMap) -> None:
    """Raises a ConfigError that says what would fit."""
    if _BATCH in builder.spec.unused or builder.spec.recorded_spaces:
        return
    step = builder.value("frame_stack") * sum(
        leaf.size * leaf.dtype.itemsize
        for role in policy_map.roles.values()
        for leaf in Layout(role.observation_space, "observation").leaves
    )
    batch = builder.config.total_train_batch_size
    if builder.spec.replays and (capacity := builder.value(_CAPACITY)):
        # A drawn step has two observations.
        name, count, copies, others = _CAPACITY, capacity, 1, 2 * batch
    else:
        # A batch is joined from its chunks, and a minibatch is taken from it.
        name, count, copies = "train_batch_size", batch, 2
        others = min(builder.value("minibatch_size") or 0, batch)
    memory = machine_bytes()
    room, needed = memory - _BASE_BYTES, step * (copies * count + others)
    if needed <= max(room, memory / 4):
        return
    cures = [f"observations of at most {_rounded_down(step * room / needed):,} bytes"]
    if (most := _rounded_down((room / step - others) / copies)) > 0:
        cures.insert(0, f"--set {name}={most}")
    raise ConfigError(
        f"With observations of {step:,} bytes and {name}={count}, {builder.name} needs about "
        f"{(needed + _BASE_BYTES) / 1e9:.1f} GB, and the server has {memory / 1e9:.1f} GB. "
        f"What would fit: {', or '.join(cures)}."
    )


def _rounded_down(number: float) -> int:
    """To two digits."""
    if number < 1:
        return 0
    unit = 10 ** max(math.floor(math.log10(number)) - 1, 0)
    return int(number // unit * unit)
