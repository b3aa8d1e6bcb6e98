"""Answers simulators with a checkpoint's greedy actions, and trains nothing."""

import logging
import math
from typing import Any

from bridge_client.channel import FilePath
from bridge_server import settings as schema
from bridge_server.checkpoints import read_checkpoint
from bridge_server.listener import Listener
from bridge_server.sampler import Sampler
from bridge_server.scoreboard import Scoreboard
from bridge_server.status import describe

logger = logging.getLogger(__name__)

_WINDOW = 100


def serve(checkpoint: FilePath, listener: Listener, config: Any = None) -> None:
    """Serves until the listener is interrupted."""
    from bridge_server.rllib.binding import step_checks
    from bridge_server.rllib.cluster import tune_process
    from bridge_server.rllib.policy import ACTING_PARTS
    from bridge_server.rllib.snapshot import ensemble_of

    saved = read_checkpoint(checkpoint, ACTING_PARTS)
    ensemble, hub = ensemble_of(saved, config), listener.hub
    tune_process(ensemble.policy_map.roles.values())
    sampler = Sampler(hub, ensemble.policy_map, Scoreboard(_WINDOW))
    sampler.equip(ensemble)
    sampler.trains = False
    # Simulators play at the stage that training had reached.
    options = schema.group(saved.content["settings"], "options")
    with hub.lock:
        hub.attach(declaration=ensemble.policy_map.declaration, options=options)
        hub.vet = step_checks(ensemble.policy_map, trains_team=False)
    listener.control.status = lambda: {
        "state": "serving",
        "algo": saved.content["algorithm"],
        "iteration": saved.content["counters"]["iteration"],
        **describe(hub, sampler.scoreboard),
    }
    logger.info("Serving the greedy actions of %s at %s.", checkpoint, listener.address)
    sampler.run(lambda: False, least_steps=math.inf)
