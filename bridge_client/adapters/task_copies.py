"""A task's copies, as the driver plays them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from bridge_client.adapters.driver import Copies, drive
from bridge_client.adapters.filming import filmed
from bridge_client.adapters.play import Play
from bridge_client.batch import Batch
from bridge_client.errors import TaskError
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request
from bridge_client.tasks.env import Outcome, TaskEnv
from bridge_client.tasks.ranges import Options
from bridge_client.tasks.spec import Spec

logger = logging.getLogger("bridge_client")


def play_task(env: TaskEnv, play: Play, render: Callable[[], Any] = lambda: None) -> dict[str, Any]:
    """Plays it to the end, and returns the summary. `render` gives the first copy's picture."""
    for message in env.dead_ranges():
        logger.warning("%s", message)
    with (
        play.connect(**env.declaration()) as client,
        filmed(TaskCopies(env), play, render, 1 / env.spec.step_s) as copies,
    ):
        drive(client, copies, play)
    return client.summary()


class Playable(Protocol):
    """A TaskEnv, or what joins several of them."""

    spec: Spec
    count: int
    shared_clock: bool

    def reset(self, copy: int, seed: int | None, options: Options | None) -> None: ...

    def act(self, copies: Sequence[int], actions: Any) -> None: ...

    def step(self) -> Outcome: ...


class TaskCopies(Copies):
    """`reset` and `act` only give orders. The simulator steps in `observe`, once for all copies."""

    def __init__(self, env: Playable) -> None:
        self._env, self._roles = env, env.spec.roles
        self.count, self.lockstep = env.count, env.shared_clock
        # By copy, the episodes that the next step moves on.
        self._moving: dict[int, Record] = {}

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        for record in records:
            for name, role in self._roles.items():
                batch.episode(record).join(name, role)
            self._env.reset(record.copy, record.seed, record.options)
            self._moving[record.copy] = record

    def observe(self, batch: Batch) -> PendingRows:
        if self.lockstep and self.count > 1 and batch.driven:
            raise TaskError(
                "An env adapter resets and steps each environment by itself, but copies share one "
                "clock. Use --copies 1 with several simulators, or train with bridge-server."
            )
        moving, self._moving = self._moving, {}
        if not moving:
            return PendingRows()
        outcome = self._env.step()
        for copy, (terminated, stats) in outcome.ends.items():
            if not moving[copy].closed:
                observation, reward, state = self._of_copy(outcome, copy)
                episode = batch.episode(moving[copy])
                episode.end(observation, reward, terminated=terminated, stats=stats, state=state)
        records = [moving[copy] for copy in sorted(moving) if not moving[copy].closed]
        if self._roles or not records:
            parts = [(record, *self._of_copy(outcome, record.copy)) for record in records]
            return batch.packer.pack_requests(Request(*row[:3], state=row[3]) for row in parts)
        copies = [record.copy for record in records]
        index = slice(None) if len(copies) == self._env.count else np.array(copies)
        seen: Any = outcome.observations[""]
        rows: Any = seen[index] if isinstance(seen, np.ndarray) else [seen[n] for n in copies]
        return batch.packer.pack_single_agent(
            [record.lanes[None] for record in records],
            rows,
            outcome.rewards[""][index].tolist(),
            states=None if outcome.state is None else outcome.state[index],
        )

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        acting = {record.copy: record for record in records}
        if not (copies := sorted(acting)):
            return
        if self._roles:
            lanes = [acting[copy].lanes for copy in copies]
            actions = [{name: lane.action for name, lane in own.items()} for own in lanes]
        else:
            actions = [acting[copy].lanes[None].action for copy in copies]
        self._env.act(copies, actions)
        self._moving.update(acting)

    def _of_copy(self, outcome: Outcome, copy: int) -> tuple[Any, Any, Any]:
        """Its observation, reward and state."""
        observation = {name: own[copy] for name, own in outcome.observations.items()}
        reward = {name: float(own[copy]) for name, own in outcome.rewards.items()}
        state = None if outcome.state is None else outcome.state[copy]
        return (observation, reward, state) if self._roles else (observation[""], reward[""], state)
