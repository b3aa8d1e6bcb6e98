"""Arrivals that wait for the hub's consumer. Each client's stay in order."""

from collections.abc import Callable

from bridge_server.hub.client import ConnectedClient
from bridge_server.hub.lanes import Arrival


class Inbox:
    """It is bounded, since a client gets no Reply while it has more than one arrival here."""

    def __init__(self) -> None:
        self._clients: dict[ConnectedClient, None] = {}

    def __len__(self) -> int:
        """The clients that have something here, those that are gone included."""
        return len(self._clients)

    def put(self, arrival: Arrival) -> None:
        arrival.client.arrivals.append(arrival)
        self._clients[arrival.client] = None

    def take(self, wanted: Callable[[ConnectedClient], bool] | None = None) -> list[Arrival]:
        """Returns the oldest arrival of each client that is wanted."""
        taken = []
        for client in list(filter(wanted, self._clients)):
            taken.append(client.arrivals.popleft())
            if not client.arrivals:
                del self._clients[client]
        return taken

    def peek(self) -> list[Arrival]:
        return [arrival for client in self._clients for arrival in client.arrivals]
