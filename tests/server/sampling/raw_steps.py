"""A client that sends a trainer Steps as the protocol has them."""

import uuid

import numpy as np
from gymnasium import spaces

from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration

SEEN = spaces.Box(0, 1e6, (1,))
CHOICE = spaces.Discrete(3, start=1)
ACT, SAMPLED, LOGGED, FALLBACK = messages.ACT, messages.SAMPLED, messages.LOGGED, messages.FALLBACK
END = messages.TERMINATED


class Wire:
    """Speaks to a hub as the gateway does, on the test's own thread."""

    def __init__(self, hub, declaration=None, **promises):
        hello = (declaration or Declaration.single(SEEN, CHOICE)).to_hello()
        hello.MergeFrom(
            messages.Hello(client_id=uuid.uuid4().hex, **{"version": VERSION} | promises)
        )
        self.hub, self.replies, self.clock = hub, [], 0
        self.client, _ = hub.greet(hello, self)

    def send(self, **fields):
        """Returns the Reply, or None if it has not come."""
        step, count = messages.Step(sequence=self.client.sequence + 1, **fields), len(self.replies)
        self.hub.receive(self.client, self, step, self.replies.append)
        self.hub.pump()
        return self.replies[-1] if len(self.replies) > count else None

    def rows(self, kinds, version=1, **fields):
        """Rows of lane 0. The observation counts them, and a given action is 1 + that count % 3."""
        counts = np.arange(self.clock, self.clock + len(kinds))
        self.clock += len(kinds)
        given, sampled = np.isin(kinds, [SAMPLED, LOGGED, FALLBACK]), np.equal(kinds, SAMPLED)
        whole = {
            "lanes": [0] * len(kinds),
            "kinds": kinds,
            "rewards": counts,
            "ticks": range(len(kinds)),
            "observations": [counts.astype(np.float32).tobytes()],
            "actions": [(1 + counts[given] % 3).tobytes()],
            "samples": (counts[sampled] % 3).astype(np.float32).tobytes(),
            "log_probabilities": [-0.5] * sampled.sum(),
            "policy_versions": [version] * sampled.sum(),
        }
        return [messages.Rows(**whole | fields)]


OPENING = {"starts": [messages.Start()], "joins": [messages.Join()]}
