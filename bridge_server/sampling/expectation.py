"""The shortest way from a Step to its Reply, for the Step that a simulator sends most often."""

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.values import FLOAT32_MAX
from bridge_server.hub.decoding import Outliers
from bridge_server.hub.lanes import Block
from bridge_server.sampling.actor import Policy, Rows


class Expectation:
    """Expects the lanes of some rows to ask again, each with an observation and a reward alone.

    Between two messages the processor's caches go cold, so each function on the way costs a
    microsecond or two. This checks and answers; the Step is then booked like any other.
    """

    def __init__(self, asked: Rows, policy: Policy, answered: list[Rows]) -> None:
        """The rows that it answers are added to `answered`, with their decision."""
        self.lanes = asked.lanes
        self._asked, self._policy, self._answered = asked, policy, answered
        codec, role = asked.lanes[0].episode.client.codec, asked.lanes[0].role
        self._role = codec.roles.index(role)
        self._numbers = [lane.number for lane in asked.lanes]
        self._decode, self._order = codec.observation_decoder(role), codec.action_order(role)

    def prepare(self) -> None:
        """Does what need not wait for the Step. It comes before each `answer`."""
        self._policy.actor.anticipate(self._asked)
        # A new one each time: protobuf frees overwritten bytes only with their message.
        self._reply = messages.Reply()
        self._columns = self._reply.actions.add(role=self._role, lanes=self._numbers).columns

    def answer(self, step: messages.Step) -> tuple[messages.Reply, Block] | None:
        """Also returns the checked rows. Any other Step, or a doubtful one, is the hub's."""
        asked, policy, blocks = self._asked, self._policy, step.rows[:]
        # Only fields that are set are listed: here the sequence and the rows.
        if len(blocks) != 1 or len(step.ListFields()) != 2 + step.partial:
            return None
        given = blocks[0]
        rewards = given.rewards[:]
        if (
            given.lanes[:] != self._numbers
            or given.kinds[:] != asked.kinds
            or given.role != self._role
            or len(given.ListFields()) != 4 + (self._role > 0)
            or len(rewards) != len(self.lanes)
            or not sum(map(abs, rewards)) <= FLOAT32_MAX
        ):
            return None
        outliers: Outliers = []
        try:
            columns = self._decode(given.observations[:], len(rewards), outliers)
        except InvalidData:
            return None
        if outliers:
            return None
        seen = policy.observations(self.lanes, columns, learn=asked.train)
        infos: list[dict] = [{} for _ in rewards]
        rows = Rows(
            asked.policy, self.lanes, asked.train, asked.kinds, rewards, seen, asked.mask, infos
        )
        rows.masked = False
        try:
            actions = policy.actions.to_simulator(policy.actor.decide(rows))
        except Exception:
            return None  # The sampler meets the same fault, and ends the run with it.
        for index in self._order:
            self._columns.append(actions[index].tobytes())
        self._reply.sequence = step.sequence
        self._answered.append(rows)
        block = Block(self.lanes[0].role, self.lanes, asked.kinds, rewards, columns, None, None)
        return self._reply, block
