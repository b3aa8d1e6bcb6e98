"""Local inference, a deadline, or both: a uploader talks to the server."""

import time
from typing import Any

from bridge_client.sessions.base import Session
from bridge_client.sessions.fallback import Fallback
from bridge_client.sessions.local_actor import Actor
from bridge_client.sessions.uploader import Copy, Uploader
from bridge_client.steps.builder import ENVELOPE_BYTES
from bridge_client.steps.pending_rows import PendingRows
from bridge_client.steps.records import Record
from bridge_client.steps.rows import Packed
from bridge_client.transport.connection import Connection
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns

# How long `close` waits for a server that is busy with an update.
_GOODBYE_S = 15.0
_HURRIED_GOODBYE_S = 1.0


class BackgroundSession(Session):
    def __init__(
        self,
        connection: Connection,
        declaration: Declaration,
        seed: int | None,
        local: bool,
        fallback: Fallback | None,
    ) -> None:
        super().__init__(declaration, seed)
        self._connection = connection
        self._fallback = fallback
        self._uploader = Uploader(connection, declaration, local=local, real_time=bool(fallback))
        self._local = local
        self._actor = Actor(declaration, self._first_seed())
        if fallback is not None:
            self.tally.deadline_misses = 0
            # The simulator's clock should not start while the server builds its model.
            try:
                self._uploader.wait_for_touch(time.monotonic() + connection.timeout_s)
            except BaseException:
                self.close(hurry=True)
                raise

    @property
    def welcome(self) -> messages.Welcome:
        return self._connection.welcome

    def open(self, train: bool, seat: int | None = None) -> Record:
        self._make_ready()
        self._options = self._uploader.options
        return super().open(train and not self._uploader.evaluate, seat)

    def ask(self, parcel: PendingRows, *, partial: bool = False) -> None:
        if self._fallback is not None:
            self._ask_in_real_time(parcel, self._fallback)
            return
        self._uploader.wait_for_room()
        size, policy = self._check_size(parcel), self._uploader.copy
        assert policy is not None
        self._sample(parcel, policy)
        self._hand_out(parcel)
        self._uploader.post(parcel, size, policy.epoch)

    def log(self, parcel: PendingRows) -> None:
        self._make_ready()
        size = self._check_size(parcel)
        if self._uploader.copy is not None:
            self._actor.watch(self._uploader.copy.graph, parcel.rows)
        self._hand_out(parcel)
        if self._fallback is not None:
            self._fallback.remember(parcel.rows)
        self._uploader.post(parcel, size)

    def tell(self, parcel: PendingRows) -> None:
        size = self._check_size(parcel) if parcel.rows else parcel.size()
        super().tell(parcel)
        self._uploader.post(parcel, size)

    def refresh(self) -> None:
        self.check_open()
        if self._local:
            fallback = self._fallback
            self._uploader.refresh(time.monotonic() + fallback.deadline_s if fallback else None)

    def close(self, *, hurry: bool = False) -> None:
        if not self._closed.is_set():
            super().close()
            self._uploader.close(_HURRIED_GOODBYE_S if hurry or self._fallback else _GOODBYE_S)

    def _make_ready(self) -> None:
        if self._fallback is None:
            self._uploader.wait_for_room()
        else:
            self._uploader.check()

    def _check_size(self, parcel: PendingRows) -> int:
        """What can never be sent is refused now, while its caller is there to be told."""
        size = parcel.size()
        if size + ENVELOPE_BYTES > self._connection.most_bytes:
            self._connection.check_size(size + ENVELOPE_BYTES)
        return size

    def _sample(self, parcel: PendingRows, policy: Copy) -> None:
        self._actor.decide(policy.graph, parcel.rows)
        for packed in parcel.rows:
            packed.kinds, packed.version = [messages.SAMPLED] * len(packed.lanes), policy.version

    def _ask_in_real_time(self, parcel: PendingRows, fallback: Fallback) -> None:
        until = time.monotonic() + fallback.deadline_s
        self._uploader.check()
        size = self._check_size(parcel)
        if not parcel.rows:
            self._uploader.post(parcel, size)
        elif self._local:
            self._sample_in_time(parcel, size, until)
        elif (reply := self._uploader.ask(parcel, size, until, self._stand_in)) is not None:
            for packed in parcel.rows:
                packed.actions = self._actions_in(reply, packed)
        self._hand_out(parcel)
        fallback.remember(parcel.rows)

    def _sample_in_time(self, parcel: PendingRows, size: int, until: float) -> None:
        if self._uploader.copy is None:
            self._uploader.wait_for_touch(until)
            self._uploader.check()
        if (policy := self._uploader.copy) is not None:
            self._sample(parcel, policy)
            if time.monotonic() <= until:
                self._uploader.post(parcel, size, policy.epoch)
                return
        self._stand_in(parcel)
        self._uploader.post(parcel, size)

    def _actions_in(self, reply: messages.Reply, packed: Packed) -> Columns:
        """The Reply may give a role's lanes in several parts, and in any order."""
        layout = self.packer.actions[packed.role]
        by_lane: dict[int, Any] = {}
        for actions in reply.actions:
            if actions.role == packed.role:
                columns = layout.unpack(actions.columns, len(actions.lanes))
                by_lane.update(zip(actions.lanes, layout.values(columns), strict=True))
        return layout.pack([by_lane[lane.number] for lane in packed.lanes])

    def _stand_in(self, parcel: PendingRows) -> None:
        assert self._fallback is not None
        assert self.tally.deadline_misses is not None
        for packed in parcel.rows:
            packed.kinds = [messages.FALLBACK] * len(packed.lanes)
            packed.actions = self._fallback.choose(packed)
            self.tally.deadline_misses += len(packed.lanes)
