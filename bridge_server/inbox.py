"""Arrivals that wait for the hub's consumer. Each client's stay in order."""

from collections.abc import Callable

from bridge_server.lanes import Arrival
from bridge_server.peer import Peer


class Inbox:
    """It is bounded, since a client gets no Reply while it has more than one arrival here."""

    def __init__(self) -> None:
        self._peers: dict[Peer, None] = {}

    def __len__(self) -> int:
        """The clients that have something here, those that are gone included."""
        return len(self._peers)

    def put(self, arrival: Arrival) -> None:
        arrival.peer.arrivals.append(arrival)
        self._peers[arrival.peer] = None

    def take(self, wanted: Callable[[Peer], bool] | None = None) -> list[Arrival]:
        """Returns the oldest arrival of each client that is wanted."""
        taken = []
        for peer in list(filter(wanted, self._peers)):
            taken.append(peer.arrivals.popleft())
            if not peer.arrivals:
                del self._peers[peer]
        return taken

    def peek(self) -> list[Arrival]:
        return [arrival for peer in self._peers for arrival in peer.arrivals]
