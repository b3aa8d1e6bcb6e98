"""Connects environments' slots to simulators' copies, on the hub of one listener."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_server.envs.slot import Copy, Reset, Row, Slot
from bridge_server.errors import ConfigError
from bridge_server.hub.admission import Unsuited
from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import ConnectedClient, Lane, Offer
from bridge_server.hub.consumer import Consumer
from bridge_server.transport.listener import Listener

logger = logging.getLogger(__name__)

_QUIET_WAIT_S = 5.0
_REMINDER_S = 30.0


class NoAnswer(BridgeError, TimeoutError):
    """No simulator did its part within `timeout_s`."""


class Router(Consumer):
    """Callers hold `lock`. Arrivals are routed by whichever environment is being called."""

    driven = True

    def __init__(self, listener: Listener, multi_agent: bool) -> None:
        self.listener = listener
        self.hub, self.lock = listener.hub, listener.hub.lock
        self.multi_agent = multi_agent
        self.slots: list[Slot] = []
        self._playing: dict[tuple[ConnectedClient, int], Slot] = {}
        self._remind_at = 0.0
        self.hub.attach(self)

    def admit(self, declaration: Declaration) -> None:
        if declaration.multi_agent and not self.multi_agent:
            raise Unsuited("It has several agents. The trainer needs BridgeParallelEnv for that.")
        if self.multi_agent and not declaration.multi_agent:
            raise Unsuited("It has one agent and no roles. The trainer needs BridgeEnv for that.")

    def check_step(self, arrival: Arrival) -> None:
        if not all(episode.train for episode in arrival.started):
            raise InvalidData("evaluation: a driven server cannot keep it out of training.")

    def serve(self) -> None:
        self.hub.wake()

    def declaration(self, timeout_s: float) -> Declaration:
        """Waits for the first hello."""
        self._wait_for(lambda: self.hub.declaration, timeout_s, self._describe_shortage)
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
        self._release(slot)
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
                if slot.number is not None and slot.copy is not None and slot.copy.client.gone:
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
                    slot.copy = None
            self.hub.send()
            raise

    def _route(self, arrival: Arrival) -> None:
        client = arrival.client
        for episode, state in arrival.states.items():
            if slot := self._playing.get((client, episode.number)):
                slot.state = state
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
        for episode in arrival.ended:
            if slot := self._playing.get((client, episode.number)):
                self._end(slot)

    def _end(self, slot: Slot) -> None:
        self._release(slot)
        slot.ended = True
        if slot.reset is not None:
            # reset() cannot return an episode that is over. If the simulator ended it at once,
            # the same seed would do so again.
            lost = slot.copy is not None and slot.copy.client.gone
            self.begin(slot, slot.reset if lost else slot.reset._replace(seed=None))

    def _release(self, slot: Slot) -> None:
        if slot.copy is not None and slot.number is not None:
            del self._playing[slot.copy.client, slot.number]
        slot.number = None

    def _grant(self, slots: list[Slot]) -> None:
        """Keeps each slot on its copy, so that the simulator's random stream runs on."""
        if slots:
            offers = {
                Copy(client, offer.copy): offer
                for client in self.hub.clients.values()
                for offer in sorted(client.offers.values(), key=lambda offer: offer.copy)
            }
            for slot in slots:
                if slot.copy in offers:
                    self._assign(slot, offers.pop(slot.copy))
            self.hub.send()
            # A client that waits for us without offering the copy has given that copy up.
            unplaced = [
                slot
                for slot in slots
                if slot.needs_grant
                and (slot.copy is None or slot.copy.client.gone or slot.copy.client.deliver)
            ]
            if unplaced:
                taken = {slot.copy for slot in self.slots}
                free = [offer for copy, offer in offers.items() if copy not in taken]
                for slot, offer in zip(unplaced, free, strict=False):
                    self._assign(slot, offer)
        self.hub.send()

    def _assign(self, slot: Slot, offer: Offer) -> None:
        assert slot.reset is not None
        slot.copy, slot.number = Copy(offer.client, offer.copy), offer.episode
        self._playing[offer.client, offer.episode] = slot
        self.hub.grant(offer, *slot.reset)

    def _check_deadlock(self, pending: list[Slot]) -> None:
        """Raises if a slot waits for a client that itself waits for another call of ours."""
        for slot in pending:
            if slot.copy is None:
                continue
            client = slot.copy.client
            if client.gone or client.deliver is None or (client.partial and slot.needs_grant):
                continue
            if any(other.thread != slot.thread for other in self.slots):
                return  # Another thread may make that call.
            copies = {other.copy for other in self.slots}
            unassigned = any(
                Copy(client, offer.copy) not in copies for offer in client.offers.values()
            )
            if unassigned and None not in copies:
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
        client = slot.copy and slot.copy.client
        if not client or client.gone or (slot.needs_grant and client.deliver):
            return self._describe_shortage()
        task = "step" if slot.reset is None else "start an episode"
        refusal = f" Its latest error: {client.last_error}" if client.last_error else ""
        return f'the simulator "{client.name}" to {task}.{refusal}'

    def _describe_shortage(self) -> str:
        address = self.listener.address
        assigned = sum(slot.copy is not None and not slot.copy.client.gone for slot in self.slots)
        if not assigned:
            return f"a simulator at {address}. Start one with --address {address}."
        return (
            f"another simulator at {address}: {len(self.slots)} environments share {assigned}. "
            "Start more, or raise num_sims or the client's --num-envs."
        )
