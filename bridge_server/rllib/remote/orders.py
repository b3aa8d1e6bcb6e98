"""What a trainer and its runners tell each other."""

import logging
import os
import pickle
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ray import cloudpickle

from bridge_client.transport.channel import FilePath
from bridge_client.wire.declaration import Declaration
from bridge_server.rllib.remote.runner_metrics import Counts
from bridge_server.rllib.remote.running_stats import RunningStats
from bridge_server.sampling.metrics import Outcome
from bridge_server.sampling.rollout import Rollout
from bridge_server.transport.runner_plan import RunnerPlan


def dumps(value: Any) -> bytes:
    """Ray would hand arrays over read-only, and keep them pinned in its object store."""
    return cloudpickle.dumps(value)


def loads(pickled: bytes) -> Any:
    return pickle.loads(pickled)


@dataclass
class RunnerSetup:
    """It holds the token, so it is a call's argument: Ray logs an actor's environment."""

    index: int
    plan: RunnerPlan
    server_node: str
    builder: bytes = field(repr=False)
    seed: list[int] | None
    record: FilePath | None
    # The server's, so that a runner finds the user's files and modules where the server did.
    directory: str = field(default_factory=os.getcwd)
    import_path: list[str] = field(default_factory=lambda: list(sys.path))
    log_level: int = field(default_factory=logging.getLogger("bridge_server").getEffectiveLevel)


class Location(NamedTuple):
    # For clients of the public address; None if they cannot reach it.
    redirect: str | None
    address: str
    node: str
    pid: int


@dataclass
class Share:
    """A runner's part of an evaluation."""

    number: int
    episodes: int
    longest: float
    cancelled: bool = False


@dataclass
class Orders:
    """With no work in them, they only ask for a report."""

    serial: int = 0
    # None until the algorithm is built. Until then, the runner keeps its counts.
    env_steps: int | None = None
    # Each of these three is None unless it is new to the runner.
    builder: bytes | None = None
    declaration: Declaration | None = None
    weights: bytes | None = None
    stats: list[RunningStats] | None = None
    # Work: to serve for this many steps, to cut every lane, or to evaluate.
    quota: int = 0
    cut: bool = False
    share: Share | None = None
    recalled: bool = False
    # As the sampler has them.
    chunk_length: float = 0.0
    cuts_silent: bool = False
    batch_steps: float = 0.0


@dataclass
class Report:
    new_counts: Counts
    # The runner's log: each record's logger, level and text.
    log: list[tuple[str, int, str]]
    rollout: Rollout = field(default_factory=Rollout)
    # Those of its first client, until it has been told the run's.
    declaration: Declaration | None = None
    # Before and after its own steps.
    stats: tuple[list[RunningStats], list[RunningStats]] | None = None
    callback_metrics: dict[str, Any] | None = None
    # Those of its share, once that is over.
    outcomes: list[Outcome] | None = None
    # These three come a few times a second. Each client is there with whether it is connected.
    status: dict[str, Any] | None = None
    clients: dict[str, bool] = field(default_factory=dict)
    agents: dict[str, str] = field(default_factory=dict)
