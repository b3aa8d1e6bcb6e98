"""Local inference, a deadline, or both: an uploader talks to the server."""

import time
from typing import Any

from bridge_client.errors import ServerUnavailable
from bridge_client.sessions.base import Session
from bridge_client.sessions.fallback import Fallback
from bridge_client.sessions.local_actor import Actor
from bridge_client.sessions.uploader import LocalPolicy, Uploader
from bridge_client.steps.builder import ENVELOPE_BYTES
from bridge_client.steps.records import Record
from bridge_client.steps.rows import Packed, PendingRows
from bridge_client.transport.connection import Connection
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns

# How long `close` waits for a server that is busy with an update.
_GOODBYE_S = 15.0
_HURRIED_GOODBYE_S = 1.0


class BackgroundSession(Session):
    """What is too large to be sent is refused at once, while its caller is there to be told."""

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
            self.counts.deadline_misses = 0
            # The simulator's clock should not start while the server builds its model.
            try:
                self._uploader.wait_for_session(time.monotonic() + connection.timeout_s)
            except BaseException:
                self.close(hurry=True)
                raise

    @property
    def welcome(self) -> messages.Welcome:
        return self._connection.welcome

    def open(self, train: bool, copy: int | None = None) -> Record:
        self._make_ready()
        self._options = self._uploader.options
        return super().open(train and not self._uploader.evaluate, copy)

    def ask(self, pending: PendingRows, *, partial: bool = False) -> None:
        if self._fallback is not None:
            self._ask_in_real_time(pending, self._fallback)
            return
        self._uploader.wait_for_room()
        size = self._connection.check_size(pending.size(), ENVELOPE_BYTES)
        policy = self._uploader.policy
        assert policy is not None
        self._sample(pending, policy)
        self._hand_out(pending)
        self._uploader.post(pending, size, policy.epoch)

    def log(self, pending: PendingRows) -> None:
        self._make_ready()
        size = self._connection.check_size(pending.size(), ENVELOPE_BYTES)
        if self._uploader.policy is not None:
            self._actor.watch(self._uploader.policy.graph, pending.rows)
        self._hand_out(pending)
        if self._fallback is not None:
            self._fallback.remember(pending.rows)
        self._uploader.post(pending, size)

    def tell(self, pending: PendingRows) -> None:
        size = pending.size()
        if pending.rows:
            self._connection.check_size(size, ENVELOPE_BYTES)
        super().tell(pending)
        self._uploader.post(pending, size)

    def refresh(self) -> None:
        self.check_open()
        if self._local:
            fallback = self._fallback
            self._uploader.refresh(time.monotonic() + fallback.deadline_s if fallback else None)

    def report(self, error: BaseException) -> None:
        self._connection.report(error)
        self._uploader.post(PendingRows(), 0)

    def close(self, *, hurry: bool = False) -> None:
        if not self._closed.is_set():
            super().close()
            self._uploader.close(_HURRIED_GOODBYE_S if hurry or self._fallback else _GOODBYE_S)

    def _make_ready(self) -> None:
        if self._fallback is None:
            self._uploader.wait_for_room()
        else:
            self._uploader.check()

    def _sample(self, pending: PendingRows, policy: LocalPolicy) -> None:
        self._actor.decide(policy.graph, pending.rows)
        for packed in pending.rows:
            packed.kinds, packed.version = [messages.SAMPLED] * len(packed.lanes), policy.version

    def _ask_in_real_time(self, pending: PendingRows, fallback: Fallback) -> None:
        until = time.monotonic() + fallback.deadline_s
        self._uploader.check()
        size = self._connection.check_size(pending.size(), ENVELOPE_BYTES)
        if not pending.rows:
            self._uploader.post(pending, size)
        elif self._local:
            if self._sample_in_time(pending, size, until):
                fallback.note_in_time()
        elif (reply := self._uploader.ask(pending, size, until, self._fall_back)) is not None:
            for packed in pending.rows:
                packed.actions = self._actions_in(reply, packed)
            fallback.note_in_time()
        self._hand_out(pending)
        fallback.remember(pending.rows)

    def _sample_in_time(self, pending: PendingRows, size: int, until: float) -> bool:
        if self._uploader.policy is None:
            self._uploader.wait_for_session(until)
            self._uploader.check()
        if (policy := self._uploader.policy) is not None:
            self._sample(pending, policy)
            if time.monotonic() <= until:
                self._uploader.post(pending, size, policy.epoch)
                return True
        self._fall_back(pending)
        self._uploader.post(pending, size)
        return False

    def _actions_in(self, reply: messages.Reply, packed: Packed) -> Columns:
        """The Reply may give a role's lanes in several parts, and in any order."""
        layout = self.packer.actions[packed.role]
        by_lane: dict[int, Any] = {}
        for actions in reply.actions:
            if actions.role == packed.role:
                values = layout.read(actions.columns, len(actions.lanes))
                by_lane.update(zip(actions.lanes, values, strict=True))
        return layout.pack([by_lane[lane.number] for lane in packed.lanes])

    def _fall_back(self, pending: PendingRows) -> None:
        assert self._fallback is not None
        assert self.counts.deadline_misses is not None
        try:
            chosen = [self._fallback.choose(packed) for packed in pending.rows]
        except ServerUnavailable:
            self._uploader.break_off(pending)
            raise
        for packed, actions in zip(pending.rows, chosen, strict=True):
            packed.kinds, packed.actions = [messages.FALLBACK] * len(packed.lanes), actions
            self.counts.deadline_misses += len(packed.lanes)
