"""Answers simulators with a checkpoint's actions, and trains nothing."""

import contextlib
import logging
import math
from collections.abc import Mapping
from typing import Any

from bridge_client.transport.channel import FilePath
from bridge_server import process
from bridge_server.checkpoints import read_checkpoint
from bridge_server.policy.observations import has_images
from bridge_server.recording.directory import Directory
from bridge_server.recording.recorder import Recorder
from bridge_server.sampling.metrics import Metrics
from bridge_server.sampling.sampler import Sampler
from bridge_server.training.status import describe
from bridge_server.transport.listener import Listener

logger = logging.getLogger(__name__)

_WINDOW = 100


def serve(
    checkpoint: FilePath,
    listener: Listener,
    config: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    sample: bool = False,
    record: FilePath | None = None,
) -> None:
    """Serves until the listener is interrupted. `options` go on top of the run's."""
    from bridge_server.rllib.export.live_export import LiveExport
    from bridge_server.rllib.state.saved_policy import ACTING_PARTS, options_of
    from bridge_server.rllib.state.snapshot import policy_set_of

    saved = read_checkpoint(checkpoint, ACTING_PARTS)
    policy_set, hub = policy_set_of(saved, config), listener.hub
    declaration = policy_set.policy_map.declaration
    sampler = Sampler(hub, Metrics(_WINDOW), lambda _: policy_set.policy_map)
    sampler.trains, sampler.samples = False, sample
    env_steps, export = saved.content["counters"]["env_steps"], LiveExport(policy_set)
    policy_set.sample_at(env_steps if sample else None)
    # A policy without signals plays with any, but a recording must have one meaning.
    hub.adopts_signals = record is not None
    recorder = Recorder(Directory(record).store, hub) if record else None
    with contextlib.closing(recorder) if recorder else contextlib.nullcontext():
        chosen = {**options_of(saved), **(options or {})}
        hub.attach(sampler, declaration=declaration, options=chosen)
        sampler.set_policies(policy_set.policies, lambda _: export(env_steps))
        listener.control.status = lambda: {
            "state": "serving",
            "algo": saved.content["algorithm"],
            "iteration": saved.content["counters"]["iteration"],
            **describe(sampler),
        }
        kind = "sampled" if sample else "greedy"
        logger.info("Serving the %s actions of %s at %s.", kind, checkpoint, listener.address)
        with process.tuned(has_images(declaration)):
            sampler.run(lambda: False, least_steps=math.inf)
