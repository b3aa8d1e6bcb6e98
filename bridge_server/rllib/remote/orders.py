"""What a trainer and its runners tell each other."""

import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bridge_client.wire.declaration import Declaration
from bridge_server.games.pool import PastSelf
from bridge_server.hub.departures import Departure
from bridge_server.recording.directory import File
from bridge_server.rllib.remote.runner_metrics import Counts
from bridge_server.rllib.remote.running_stats import RunningStats
from bridge_server.sampling.metrics import Outcome
from bridge_server.sampling.rollout import Rollout
from bridge_server.transport.runner_plan import RunnerPlan


@dataclass
class RunnerSetup:
    """It holds the token, so it is a call's argument: Ray logs an actor's environment."""

    index: int
    plan: RunnerPlan
    server_node: str
    builder: bytes = field(repr=False)
    seed: list[int] | None
    records: bool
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


class Status(NamedTuple):
    simulators: list[dict[str, Any]]
    time_s: dict[str, float]
    # Each with whether it is connected.
    clients: dict[str, bool]
    departures: Mapping[str, Departure]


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
    # If the pool has changed, its members. One that the runner has is only a number.
    pool: list[PastSelf | int] | None = None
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
    recorded: list[File] = field(default_factory=list)
    # Why its policy could not act.
    divergence: str | None = None
    # These two come a few times a second.
    status: Status | None = None
    agents: dict[str, str] = field(default_factory=dict)
