"""Answers a client that has the hub to itself before its Step is booked."""

import math

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_server.hub.arrival import Arrival, Block
from bridge_server.hub.booking import book
from bridge_server.hub.client import ConnectedClient, Deliver, Lane
from bridge_server.hub.consumer import Decision, Tap
from bridge_server.hub.decoding import Codec, Outliers
from bridge_server.hub.magnitudes import ORDINARY_REWARD


class EarlyAnswer:
    """One client's. The hub's lock is held throughout, so nobody sees the state in between.

    Between two messages the processor's caches go cold, and each call on the way to a Reply costs
    a microsecond or two. So while the client steps, it prepares for a Step like the latest.
    """

    def __init__(self, client: ConnectedClient, codec: Codec, taps: list[Tap]) -> None:
        self._client, self._codec, self._taps = client, codec, taps
        # The sequence of the Step for whose like it is prepared.
        self._prepared_after: int | None = None

    def send(
        self, step: messages.Step, arrival: Arrival, decision: Decision, deliver: Deliver
    ) -> None:
        reply = messages.Reply(sequence=step.sequence)
        for lanes, actions in decision.actions:
            self._codec.encode_actions(reply, lanes, actions)
        deliver(reply)
        self._finish(step, arrival, decision, reply)

    def send_expected(self, step: messages.Step, deliver: Deliver) -> bool:
        """Answers the same lanes, if they ask again with an observation and a reward alone.

        It leaves any other Step, and any doubtful one, to be checked in full.
        """
        if not self._prepared_after == self._client.sequence < step.sequence:
            return False
        block, sent = self._arrival.blocks[0], step.rows[:]
        # Only fields that are set are listed: here the sequence and the rows.
        if len(sent) != 1 or len(step.ListFields()) != 2 + step.partial:
            return False
        outliers: Outliers = []
        rows = sent[0]
        rewards = block.rewards = rows.rewards[:]
        form = rows.role, rows.lanes[:], rows.kinds[:], len(rewards), len(rows.ListFields())
        if form != self._form or not math.hypot(*rewards) <= ORDINARY_REWARD:
            return False
        try:
            block.observations = self._decode(rows.observations[:], len(rewards), outliers)
        except InvalidData:
            return False
        if outliers or (decision := self._decide(self._arrival)) is None:
            return False
        for index in self._order:
            self._columns.append(decision.actions[0][1][index].tobytes())
        self._reply.sequence = step.sequence
        deliver(self._reply)
        self._finish(step, self._arrival, decision, self._reply)
        return True

    def _finish(
        self, step: messages.Step, arrival: Arrival, decision: Decision, reply: messages.Reply
    ) -> None:
        book(step, arrival)
        for tap in self._taps:
            tap.arrived(arrival)
        decide_again = decision.take_in()
        for lanes, actions in decision.actions:
            self._client.note_answered(lanes)
            for tap in self._taps:
                tap.answered(lanes, actions)
        self._client.note_reply(reply)
        if decide_again is not None:
            self._decide, self._prepared_after = decide_again, step.sequence
            self._prepare(decision.actions[0][0])

    def _prepare(self, lanes: list[Lane]) -> None:
        name, kinds = lanes[0].role, list[int]([messages.ACT] * len(lanes))
        role, numbers = self._codec.roles.index(name), [lane.number for lane in lanes]
        self._form = role, numbers, kinds, len(lanes), 4 + (role > 0)
        self._arrival = Arrival(self._client, blocks=[Block(name, lanes, kinds, [], [])])
        self._decode = self._codec.observations[name].decode
        self._order = self._codec.actions[name].to_client
        # A new one each time: protobuf frees overwritten bytes only with their message.
        self._reply = messages.Reply()
        self._columns = self._reply.actions.add(role=role, lanes=numbers).columns
