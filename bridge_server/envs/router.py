"""Connects environments' slots to simulators' seats, on the hub of one listener."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from bridge_client.errors import BridgeError
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_server.envs.slot import Reset, Row, Seat, Slot
from bridge_server.errors import ConfigError
from bridge_server.hub.admission import Unsuited
from bridge_server.hub.client import ConnectedClient
from bridge_server.hub.lanes import Arrival, Lane, Offer
from bridge_server.transport.listener import Listener

logger = logging.getLogger(__name__)

_QUIET_WAIT_S = 5.0
_REMINDER_S = 30.0


class NoAnswer(BridgeError, TimeoutError):
    """No simulator did its part within `timeout_s`."""


class Router:
    """Callers hold `hub.lock`. Arrivals are routed by whichever environment is being called."""

    def __init__(self, listener: Listener, multi_agent: bool) -> None:
        self.listener = listener
        self.hub = listener.hub
        self.multi_agent = multi_agent
        self.slots: list[Slot] = []
        self._playing: dict[tuple[ConnectedClient, int], Slot] = {}
        self._remind_at = 0.0
        self.hub.attach(driven=True, admit=self._admit)

    def declaration(self, timeout_s: float) -> Declaration:
        """Waits for the first hello."""
        self._wait_for(lambda: self.hub.declaration, timeout_s, self._describe_vacancy)
        assert self.hub.declaration is not None
        return self.hub.declaration

    def begin(self, slot: Slot, reset: Reset) -> None:
        """Gives up the slot's episode, and asks for a new one."""
        self.drop(slot)
        slot.reset = reset

    def drop(self, slot: Slot) -> None:
        # An episode that is not waiting now is aborted when it next asks for an action.
        if slot.episode and any(lane.waiting for lane in slot.episode.lanes.values()):
            self.hub.abort(slot.episode)
        self._unplug(slot)
        slot.clear()

    def answer(self, lanes: Sequence[Lane], actions: Columns) -> None:
        """Gives lanes of one role their actions, unless their episode has broken off."""
        waiting = [index for index, lane in enumerate(lanes) if lane.waiting]
        if len(waiting) < len(lanes):
            lanes, actions = [lanes[i] for i in waiting], [column[waiting] for column in actions]
        self.hub.answer(lanes, actions)

    def wait(
        self, slots: Sequence[Slot], timeout_s: float, on_end: Callable[[Slot], None] | None = None
    ) -> None:
        """Waits until each slot has rows to act on, or has ended. If it raises, all are dropped.

        `on_end` gets each slot whose episode ends, and begins another.
        """

        def all_ready() -> bool:
            while arrivals := self.hub.take():
                for arrival in arrivals:
                    self._route(arrival)
            for slot in slots:
                # A client that leaves before it starts a granted episode has nothing to end.
                if slot.number is not None and slot.seat is not None and slot.seat.client.gone:
                    self._end(slot)
            if on_end is not None:
                for slot in slots:
                    if slot.ended:
                        on_end(slot)
            pending = [slot for slot in slots if not slot.ready]
            self._grant([slot for slot in pending if slot.needs_grant])
            self._check_deadlock(pending)
            return not pending

        for slot in slots:
            slot.thread = threading.get_ident()
        try:
            self._wait_for(all_ready, timeout_s, lambda: self._describe_wait(slots))
        except BaseException:
            for slot in slots:
                silent = not slot.ready
                self.drop(slot)
                if silent:
                    slot.seat = None
            self.hub.send()
            raise

    def _admit(self, declaration: Declaration) -> None:
        if declaration.multi_agent and not self.multi_agent:
            raise Unsuited("It has several agents. The trainer needs BridgeParallelEnv for that.")
        if self.multi_agent and not declaration.multi_agent:
            raise Unsuited("It has one agent and no roles. The trainer needs BridgeEnv for that.")

    def _route(self, arrival: Arrival) -> None:
        client = arrival.client
        for block in arrival.blocks:
            for place, lane in enumerate(block.lanes):
                slot = self._playing.get((client, lane.episode.number))
                if slot is None:
                    if lane.waiting:
                        self.hub.abort(lane.episode)
                    continue
                slot.episode = lane.episode
                slot.rows.append(Row(block, place))
                if not (self.multi_agent or slot.rows[-1].asks):
                    self._end(slot)
        for episode, state in arrival.states.items():
            if slot := self._playing.get((client, episode.number)):
                slot.state = state
        for episode in arrival.ended:
            if slot := self._playing.get((client, episode.number)):
                self._end(slot)

    def _end(self, slot: Slot) -> None:
        self._unplug(slot)
        slot.ended = True
        if slot.reset is not None:
            # reset() cannot return an episode that is over. If the simulator ended it at once,
            # the same seed would do so again.
            lost = slot.seat is not None and slot.seat.client.gone
            self.begin(slot, slot.reset if lost else slot.reset._replace(seed=None))

    def _unplug(self, slot: Slot) -> None:
        if slot.seat is not None and slot.number is not None:
            del self._playing[slot.seat.client, slot.number]
        slot.number = None

    def _grant(self, slots: list[Slot]) -> None:
        """Keeps each slot on its seat, so that the simulator's random stream runs on."""
        if slots:
            offers = {
                Seat(client, offer.seat): offer
                for client in self.hub.clients.values()
                for offer in sorted(client.offers.values(), key=lambda offer: offer.seat)
            }
            for slot in slots:
                if slot.seat in offers:
                    self._plug(slot, offers.pop(slot.seat))
            self.hub.send()
            # A client that waits for us without offering the seat has given that seat up.
            homeless = [
                slot
                for slot in slots
                if slot.needs_grant
                and (slot.seat is None or slot.seat.client.gone or slot.seat.client.deliver)
            ]
            if homeless:
                taken = {slot.seat for slot in self.slots}
                free = [offer for seat, offer in offers.items() if seat not in taken]
                for slot, offer in zip(homeless, free, strict=False):
                    self._plug(slot, offer)
        self.hub.send()

    def _plug(self, slot: Slot, offer: Offer) -> None:
        assert slot.reset is not None
        slot.seat, slot.number = Seat(offer.client, offer.seat), offer.episode
        self._playing[offer.client, offer.episode] = slot
        self.hub.grant(offer, *slot.reset)

    def _check_deadlock(self, pending: list[Slot]) -> None:
        """Raises if a slot waits for a client that itself waits for another call of ours."""
        for slot in pending:
            if slot.seat is None:
                continue
            client = slot.seat.client
            if client.gone or client.deliver is None or (client.partial and slot.needs_grant):
                continue
            if any(other.thread != slot.thread for other in self.slots):
                return  # Another thread may make that call.
            seats = {other.seat for other in self.slots}
            unseated = any(
                Seat(client, offer.seat) not in seats for offer in client.offers.values()
            )
            if unseated and None not in seats:
                raise ConfigError(
                    f'Deadlock: the client "{client.name}" waits to start one more episode, and '
                    f"all {len(self.slots)} environments have theirs. Give BridgeVectorEnv a "
                    "num_envs of as many episodes as the client plays at once."
                )
            raise ConfigError(
                f'Deadlock: the client "{client.name}" moves its episodes together, as '
                "client.act() does, and this call moves only some of them. Use "
                'BridgeVectorEnv({"num_envs": N, "autoreset_mode": "SameStep"}), or one connection '
                "for each episode. To train RLlib on such a client, use bridge-server or Trainer."
            )

    def _wait_for(
        self, condition: Callable[[], object], timeout_s: float, describe: Callable[[], str]
    ) -> None:
        deadline = time.monotonic() + timeout_s
        while not self.hub.wait_for(condition, min(_QUIET_WAIT_S, deadline - time.monotonic())):
            if (now := time.monotonic()) >= deadline:
                raise NoAnswer(f"Waited {timeout_s:g} s (timeout_s) in vain for {describe()}")
            if now >= self._remind_at:
                self._remind_at = now + _REMINDER_S
                logger.warning("Waiting for %s", describe())

    def _describe_wait(self, slots: Sequence[Slot]) -> str:
        slot = next(slot for slot in slots if not slot.ready)
        client = slot.seat and slot.seat.client
        if not client or client.gone or (slot.needs_grant and client.deliver):
            return self._describe_vacancy()
        task = "step" if slot.reset is None else "start an episode"
        refusal = f" Its latest error: {client.last_error}" if client.last_error else ""
        return f'the simulator "{client.name}" to {task}.{refusal}'

    def _describe_vacancy(self) -> str:
        address = self.listener.address
        seated = sum(slot.seat is not None and not slot.seat.client.gone for slot in self.slots)
        if not seated:
            return f"a simulator at {address}. Start one with --address {address}."
        return (
            f"another simulator at {address}: {len(self.slots)} environments share {seated}. "
            "Start more, or raise num_sims or the client's --num-envs."
        )
