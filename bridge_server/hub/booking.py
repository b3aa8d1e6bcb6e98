"""Books a checked Step: opens and closes episodes and lanes, and counts rewards and steps."""

import logging

from bridge_client.wire import messages
from bridge_server.hub.arrival import ENDING, GIVEN, Arrival, Block
from bridge_server.hub.client import ConnectedClient, Episode, plain_text
from bridge_server.hub.magnitudes import ORDINARY_REWARD

logger = logging.getLogger(__name__)


def book(step: messages.Step, arrival: Arrival) -> None:
    client = arrival.client
    client.sequence, client.partial = step.sequence, step.partial
    for episode in arrival.started:
        client.episodes[episode.number] = episode
    for lane in arrival.joined:
        lane.episode.lanes[lane.number] = client.lanes[lane.number] = lane
    for lane, reward in arrival.carried:
        lane.carried_reward += reward
    _count_steps(arrival)
    for block in arrival.blocks:
        _advance(block, arrival)
    for end, episode in zip(step.ends, arrival.ended, strict=True) if arrival.ended else ():
        episode.stats = {plain_text(name): value for name, value in end.stats.items()}
        arrival.dropped += client.close_episode(episode, end.abandoned)
    for offer in arrival.offers:
        client.offers[offer.episode] = offer
        client.unanswered += 1
    if client.local:
        client.held_version = step.policy_version
    if client.real_time:
        _note_real_time(arrival)
    client.steps += len(arrival.stepped)


def _advance(block: Block, arrival: Arrival) -> None:
    client, rewards, multi_agent = arrival.client, block.rewards, arrival.client.multi_agent
    for index, lane in enumerate(block.lanes):
        kind = block.kinds[index]
        if lane.carried_reward:
            rewards[index] += lane.carried_reward
            lane.carried_reward = 0.0
            arrival.large |= abs(rewards[index]) > ORDINARY_REWARD
        arrival.agent_steps += lane.seen
        if lane.seen or multi_agent:
            lane.total_reward += rewards[index]
            lane.episode.total_reward += rewards[index]
        elif rewards[index] and lane.episode.whole:  # One that is continued had earlier actions.
            _note_first_reward(client, rewards[index])
        lane.seen = True
        if kind == messages.ACT:
            lane.waiting = True
            client.unanswered += 1
        elif kind in ENDING:
            del lane.episode.lanes[lane.number], client.lanes[lane.number]
        elif kind == messages.LOGGED:
            lane.episode.whole = False


def _note_first_reward(client: ConnectedClient, reward: float) -> None:
    if not client.sent_first_reward:
        client.sent_first_reward = True
        logger.warning(
            'The client "%s" gave the reward %g with the first observation of an episode. It '
            "follows no action, so it is left out of training and of the return. Send each "
            "reward with the observation after the action that earned it.",
            *(client.name, reward),
        )


def _note_real_time(arrival: Arrival) -> None:
    arrival.client.asked = {
        lane: (block.masks, index)
        for block in arrival.blocks
        for index, lane in enumerate(block.lanes)
        if block.kinds[index] == messages.ACT
    }
    arrival.misses = sum(len(applied.lanes) for applied in arrival.applied)
    arrival.misses += sum(block.kinds.count(messages.FALLBACK) for block in arrival.blocks)
    arrival.client.misses += arrival.misses


def _count_steps(arrival: Arrival) -> None:
    """However many of its agents report on a tick's actions, that was one step of an episode."""
    rows = [
        (block.ticks[index] if block.ticks else 0, lane.episode, block.kinds[index])
        for block in arrival.blocks
        for index, lane in enumerate(block.lanes)
    ]
    if len(arrival.blocks) > 1:
        rows.sort(key=lambda row: row[0])
    now, acting = 0, list[Episode]()
    for tick, episode, kind in rows:
        while tick != now and acting:
            acting.pop().acted = True
        now = tick
        if episode.acted:
            episode.acted = False
            episode.steps += 1
            arrival.stepped.append(episode)
        if kind in GIVEN:
            acting.append(episode)
    for episode in acting:
        episode.acted = True
