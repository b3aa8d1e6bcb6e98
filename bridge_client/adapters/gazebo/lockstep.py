"""A world's copies, as the driver plays them."""

from collections.abc import Iterable, Sequence

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.gazebo.backend import Backend
from bridge_client.adapters.gazebo.separate_copies import SeparateCopies
from bridge_client.batch import Batch
from bridge_client.errors import TaskError
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request


class GazeboCopies(Copies):
    """`reset` and `act` only give commands. Physics runs in `observe`, once for all copies."""

    lockstep = True

    def __init__(self, backend: Backend | SeparateCopies) -> None:
        self.count, self._backend = backend.count, backend
        # The episodes that the next step of physics moves on, oldest first.
        self._playing: list[Record] = []
        self._requests: dict[Record, Request] = {}

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        rules = self._backend.rules
        for record in records:
            self._playing.append(record)
            if rules.has_agents:
                episode = batch.episode(record)
                for name, agent in rules.agents.items():
                    episode.join(name, agent.role)
            self._backend.reset(record.copy, record.seed, record.options)

    def observe(self, batch: Batch) -> PendingRows:
        if self.count > 1 and batch.driven:
            raise TaskError(
                "An env adapter resets and steps each environment by itself, but copies share one "
                "clock. Use --copies 1 with several simulators, or train with bridge-server."
            )
        self._playing = [record for record in self._playing if not record.closed]
        self._requests = {}
        if playing := [record.copy for record in self._playing]:
            self._backend.advance(playing)
        for record in self._playing:
            observation, reward, terminated, stats = self._backend.outcome(record.copy)
            if stats is None:
                self._requests[record] = Request(record, observation, reward)
            else:
                batch.episode(record).end(observation, reward, terminated=terminated, stats=stats)
        return batch.packer.pack_requests(self._requests.values())

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        for record in records:
            self._backend.act(record.copy, self._requests[record].actions())
