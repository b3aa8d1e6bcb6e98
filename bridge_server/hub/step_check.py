"""Holds a Step to the protocol's rules, and changes nothing."""

import bisect
import reprlib
from collections.abc import Mapping, Sequence
from typing import TypeVar

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.limits import Limits
from bridge_server.hub.arrival import ENDING, GIVEN, Applied, Arrival, Block
from bridge_server.hub.client import ConnectedClient, Episode, Lane, Offer
from bridge_server.hub.decoding import Codec, check_numbers, check_ticks

_Item = TypeVar("_Item")
_LANES_PER_EPISODE = 64


class CheckedStep:
    """What a Step would do, or InvalidData."""

    def __init__(
        self,
        step: messages.Step,
        client: ConnectedClient,
        codec: Codec,
        limits: Limits,
        driven: bool,
    ) -> None:
        self.arrival = Arrival(client)
        self._joined: dict[int, Lane] = {}
        self._step, self._client, self._codec = step, client, codec
        self._limits, self._driven = limits, driven
        self._started: dict[int, Episode] = {}
        if step.applied:
            self.arrival.applied = self._applied()
        if step.starts:
            self._check_starts()
        if step.joins:
            self._check_joins()
        if step.HasField("rewards"):
            self._check_rewards()
        self._check_rows()
        if self._joined and client.multi_agent:
            _check_agents(self.arrival.joined, self.arrival.blocks)
        if step.HasField("states"):
            self._check_states()
        if step.ends or step.last:
            self._check_ends()
        if step.offers:
            self._check_offers()
        if added := len(self._started) + len(self.arrival.offers):
            count = len(client.episodes) + len(client.offers) + added - len(self.arrival.ended)
            _require_within("open episodes", count, limits.open_episodes)

    def _episode(self, number: int) -> Episode:
        return _find("episode", number, self._client.episodes, self._started)

    def _lane(self, number: int) -> Lane:
        return _find("lane", number, self._client.lanes, self._joined)

    def _applied(self) -> list[Applied]:
        replaced, unreplaced = [], dict(self._client.asked)
        for actions in self._step.applied:
            role = self._codec.role(actions.role, "applied")
            lanes = [self._lane(number) for number in actions.lanes]
            columns = self._codec.decode_actions(role, actions.columns, len(lanes))
            for row, lane in enumerate(lanes):
                if lane.role != role or lane.waiting or lane not in unreplaced:
                    raise InvalidData(
                        f"applied: the previous Reply gave lane {lane.number} no action of that "
                        "role, or the Hello declared no action_deadline_s."
                    )
                masks, index = unreplaced.pop(lane)
                own = [column[row : row + 1] for column in columns]
                self._codec.check_legal(role, own, masks, [index])
            if lanes:
                replaced.append(Applied(lanes, columns))
        return replaced

    def _check_starts(self) -> None:
        client = self._client
        for start in self._step.starts:
            _require_new("episode", start.episode, client.episodes, self._started)
            self._started[start.episode] = Episode(
                client, start.episode, not start.evaluation, not start.continued, client.options
            )
        self.arrival.started = list(self._started.values())

    def _check_joins(self) -> None:
        client, joins = self._client, self._step.joins
        limit = self._limits.open_episodes * _LANES_PER_EPISODE
        _require_within("open lanes", len(client.lanes) + len(joins), limit)
        occupied = set()
        for join in joins:
            _require_new("lane", join.lane, client.lanes, self._joined)
            episode, agent = self._episode(join.episode), None
            if client.multi_agent:
                if (kind := join.WhichOneof("agent")) is None:
                    raise InvalidData(f"lane {join.lane}: with multi_agent, it needs an agent.")
                agent = getattr(join, kind)
            elif episode in occupied or episode.lanes or episode.steps:
                raise InvalidData(f"episode {join.episode}: without multi_agent, it has one lane.")
            occupied.add(episode)
            role = self._codec.role(join.role, "joins")
            self._joined[join.lane] = Lane(episode, join.lane, role, agent)
        self.arrival.joined = list(self._joined.values())

    def _check_rewards(self) -> None:
        rewards = self._step.rewards
        if len(rewards.lanes) != len(rewards.values):
            raise InvalidData("rewards: expected one value for each lane.")
        check_numbers(rewards.values, "reward")
        self.arrival.carried = list(
            zip(map(self._lane, rewards.lanes), rewards.values, strict=True)
        )

    def _check_rows(self) -> None:
        known, blocks = self._client.lanes, self.arrival.blocks
        sent = self._step.rows[:]
        if ticked := [rows.ticks for rows in sent if rows.ticks]:
            self._limit_ticks("rows", ticked)
        for rows in sent:
            lanes = [known.get(number) or self._lane(number) for number in rows.lanes[:]]
            blocks.append(self._codec.decode_rows(rows, lanes))
        if not self._is_plain():
            self._check_turns()
        for block in blocks:
            if block.actions is not None:
                self._check_given(block)
        shares_a_role = len(blocks) > 1 and len({block.role for block in blocks}) < len(blocks)
        if (shares_a_role or self.arrival.carried) and any(block.ticks for block in blocks):
            raise InvalidData("ticks: with them, a Step has one Rows for a role, and no Rewards.")

    def _limit_ticks(self, what: str, ticks: Sequence[Sequence[int]]) -> None:
        later = sum(len(own) - bisect.bisect(own, 0) for own in ticks)
        if later > (limit := self._client.most_later_rows):
            raise InvalidData(
                f"ticks: this Step has {later:,} {what} after its first tick, and the limit is "
                f"{limit:,}. Send them in several Steps."
            )

    def _is_plain(self) -> bool:
        """Whether no lane can be out of turn or in the wrong role."""
        client, blocks = self._client, self.arrival.blocks
        if len(blocks) != 1 or client.unanswered or len(self._codec.roles) > 1:
            return False
        return len(set(blocks[0].lanes)) == len(blocks[0].lanes)

    def _check_turns(self) -> None:
        # For each lane, the tick from which it may have another row, or None if it may not.
        free_from: dict[Lane, int | None] = {}
        for block in self.arrival.blocks:
            role, ticks, kinds = block.role, block.ticks, block.kinds
            for index, lane in enumerate(block.lanes):
                tick = ticks[index] if ticks else 0
                if lane.role != role:
                    raise InvalidData(f'lane {lane.number}: it joined with the role "{lane.role}".')
                if lane.waiting or (earliest := free_from.get(lane, 0)) is None:
                    raise InvalidData(f"lane {lane.number}: its previous row has no answer yet.")
                if tick < earliest:
                    raise InvalidData(f"lane {lane.number}: it has two rows at tick {tick}.")
                free_from[lane] = tick + 1 if kinds[index] in GIVEN else None

    def _check_given(self, block: Block) -> None:
        if self._driven:
            raise InvalidData(
                "This server chooses every action, as an env adapter or `evaluate` does. Logged "
                "actions need bridge-server train."
            )
        if block.draws is not None:
            versions = block.draws.versions[[kind == messages.SAMPLED for kind in block.kinds]]
            if versions.min() < 1 or versions.max() > self._client.policy_version:
                raise InvalidData("policy_versions: expected those that this server has sent.")

    def _check_states(self) -> None:
        states, arrival = self._step.states, self.arrival
        self._limit_ticks("states", [states.ticks])
        columns = self._codec.decode_states(states)
        ticks = check_ticks(states.ticks, len(states.episodes))
        for row, number in enumerate(states.episodes):
            tick = ticks[row] if ticks else 0
            at_tick = arrival.later_states.setdefault(tick, {}) if tick else arrival.states
            at_tick[self._episode(number)] = [column[row] for column in columns]

    def _check_ends(self) -> None:
        step, arrival = self._step, self.arrival
        for end in step.ends:
            check_numbers(end.stats.values(), "stats")
            arrival.ended.append(self._episode(end.episode))
        ended, last = set(arrival.ended), step.last
        if len(ended) != len(arrival.ended):
            raise InvalidData("ends: an episode is there twice.")
        for block in arrival.blocks:
            for index, lane in enumerate(block.lanes):
                if (last or lane.episode in ended) and block.kinds[index] == messages.ACT:
                    raise InvalidData(f"lane {lane.number}: it asks for an action as it ends.")

    def _check_offers(self) -> None:
        if not self._driven or self._step.last:
            raise InvalidData("offers: only for a driven server, and not in the last Step.")
        offers: dict[int, Offer] = {}
        for offer in self._step.offers:
            _require_new("episode", offer.episode, self._client.offers, offers)
            offers[offer.episode] = Offer(self._client, offer.episode, offer.seat)
        self.arrival.offers = list(offers.values())


def _check_agents(joined: Sequence[Lane], blocks: list[Block]) -> None:
    """An agent has one lane, though it may leave and return within one Step."""
    leaving = {
        lane
        for block in blocks
        for lane, kind in zip(block.lanes, block.kinds, strict=True)
        if kind in ENDING
    }
    episodes = dict.fromkeys(lane.episode for lane in joined)
    present = set()
    for lane in [*(lane for episode in episodes for lane in episode.lanes.values()), *joined]:
        if (lane.episode, lane.agent) in present:
            raise InvalidData(
                f"lane {lane.number}: agent {reprlib.repr(lane.agent)} has an open lane already."
            )
        if lane not in leaving:
            present.add((lane.episode, lane.agent))


def _find(noun: str, number: int, known: Mapping[int, _Item], new: Mapping[int, _Item]) -> _Item:
    found = known.get(number) or new.get(number)
    if found is None:
        raise InvalidData(f"{noun} {number} is not open.")
    return found


def _require_new(noun: str, number: int, known: Mapping[int, object], new: Mapping) -> None:
    if number in known or number in new:
        raise InvalidData(f"{noun} {number} is open already.")


def _require_within(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InvalidData(
            f"This would be {count:,} {what}, and the limit is {limit:,}. End some, or raise the "
            "server's --max-open-episodes."
        )
