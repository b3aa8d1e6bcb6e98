"""Answers simulators with a checkpoint's greedy actions, and trains nothing."""

import logging
import math
from typing import Any

from bridge_client.transport.channel import FilePath
from bridge_server import process
from bridge_server.checkpoints import read_checkpoint
from bridge_server.config import settings as schema
from bridge_server.policy.observations import has_images
from bridge_server.sampling.metrics import Metrics
from bridge_server.sampling.sampler import Sampler
from bridge_server.training.status import describe
from bridge_server.transport.listener import Listener

logger = logging.getLogger(__name__)

_WINDOW = 100


def serve(checkpoint: FilePath, listener: Listener, config: Any = None) -> None:
    """Serves until the listener is interrupted."""
    from bridge_server.rllib.export.live_export import LiveExport
    from bridge_server.rllib.state.saved_policy import ACTING_PARTS
    from bridge_server.rllib.state.snapshot import policy_set_of

    saved = read_checkpoint(checkpoint, ACTING_PARTS)
    policy_set, hub = policy_set_of(saved, config), listener.hub
    declaration = policy_set.policy_map.declaration
    sampler = Sampler(hub, Metrics(_WINDOW), lambda _: policy_set.policy_map)
    sampler.trains = False
    # Simulators play at the stage that training had reached.
    options = schema.group(saved.content["settings"], "options")
    hub.attach(sampler, declaration=declaration, options=options)
    sampler.set_policies(policy_set.policies, LiveExport(policy_set))
    listener.control.status = lambda: {
        "state": "serving",
        "algo": saved.content["algorithm"],
        "iteration": saved.content["counters"]["iteration"],
        **describe(sampler),
    }
    logger.info("Serving the greedy actions of %s at %s.", checkpoint, listener.address)
    with process.tuned(has_images(declaration)):
        sampler.run(lambda: False, least_steps=math.inf)
