"""The copies in one Gazebo, as the driver plays them."""

from collections.abc import Iterable, Sequence

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.gazebo.backend import Backend
from bridge_client.adapters.gazebo.video import Video
from bridge_client.adapters.gazebo.world_copy import WorldCopy
from bridge_client.batch import Batch
from bridge_client.errors import TaskError
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request


class GazeboCopies(Copies):
    """`reset` and `act` only give commands. Physics runs in `observe`, once for all copies."""

    lockstep = True

    def __init__(self, backend: Backend, video: Video | None) -> None:
        self.count, self._backend, self._video = len(backend.copies), backend, video
        # The episodes that the next step of physics moves on, oldest first.
        self._playing: dict[Record, WorldCopy] = {}
        self._requests: dict[Record, Request] = {}

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        for record in records:
            copy = self._playing[record] = self._backend.copies[record.copy]
            if copy.rules.has_agents:
                episode = batch.episode(record)
                for name, agent in copy.rules.agents.items():
                    episode.join(name, agent.role)
            copy.reset(record.seed, record.options)

    def observe(self, batch: Batch) -> PendingRows:
        if self.count > 1 and batch.driven:
            raise TaskError(
                "An env adapter resets and steps each environment by itself, but copies share one "
                "clock. Use --copies 1 with several simulators, or train with bridge-server."
            )
        self._playing = {r: copy for r, copy in self._playing.items() if not r.closed}
        self._requests = {}
        if playing := list(self._playing.values()):
            self._backend.step(playing)
            if self._video is not None and self._backend.copies[0] in playing:
                self._video.add(self._backend.frame())
        for record, copy in self._playing.items():
            if copy.done:
                batch.episode(record).end(
                    copy.observation, copy.reward, terminated=copy.terminated, stats=copy.stats()
                )
                copy.motors.release()
            else:
                self._requests[record] = Request(record, copy.observation, copy.reward)
        return batch.packer.pack_requests(self._requests.values())

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        for record in records:
            self._playing[record].act(self._requests[record].actions())
