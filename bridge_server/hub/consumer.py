"""The interface between a hub and whoever answers its clients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import ConnectedClient, Lane


class Decision(NamedTuple):
    """The actions for an arrival that has only been checked."""

    actions: list[tuple[list[Lane], Columns]]
    # Called in place of `serve`, once the Step is booked. If the actions were one batch, it may
    # return a quicker `decide_early` for the next arrival, should that hold just these lanes.
    take_in: Callable[[], "Callable[[Arrival], Decision | None] | None"]


class Consumer:
    """A hub has one at a time, and calls it under its lock, mostly on the gateway's thread.

    These defaults accept every client and answer none.
    """

    # Whether it grants each episode and chooses every action, as the env adapters do.
    driven = False
    # Whether it is driven only to evaluate: it trains nothing, and answers a Step as a whole.
    evaluates = False

    def needs_states(self) -> bool:
        """If not, a client may declare another state than the run's, or none."""
        return True

    def admit(self, declaration: Declaration) -> None:
        """Sees the spaces that are to be the run's, and raises Unsuited to refuse them."""

    def redirect(self, client_id: str) -> str | None:
        """Gives another address for a new client to dial, or None to keep it."""
        return None

    def check_step(self, arrival: Arrival) -> None:
        """Sees a Step before it is booked, and raises InvalidData to refuse it."""

    def decide_early(self, arrival: Arrival) -> Decision | None:
        """Asked only while one client has the hub to itself, and waits for each Reply."""
        return None

    def serve(self) -> None:
        """Arrivals wait. It may `take`, `answer` and `send` now, or later on its own thread."""

    def add_policy(self, client: ConnectedClient, reply: messages.Reply) -> None:
        """Completes the Reply to a client that acts by itself, or raises Unsuited.

        If it raises Unready, the Reply waits for the hub's `send_policies`.
        """


class Tap(Protocol):
    """Sees all that passes through a hub, under its lock. It changes nothing, and is quick."""

    def arrived(self, arrival: Arrival) -> None: ...

    def answered(self, lanes: Sequence[Lane], actions: Columns) -> None: ...
