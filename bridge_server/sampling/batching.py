"""Sorts the rows of many clients into batches, one for each call of an actor."""

import itertools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from bridge_client.wire import messages
from bridge_server.hub.arrival import ENDING, GIVEN, Arrival, Block
from bridge_server.hub.client import Lane
from bridge_server.policy.actions import NEVER, ActionMap
from bridge_server.sampling.actor import Given, Policy, Rows
from bridge_server.sampling.states import states_of

# In this order, because a lane's given rows come before the one that ends it or asks.
_GIVEN, _ENDING, _ASKING = range(3)
_STAGES: dict[int, int] = {
    **dict.fromkeys(GIVEN, _GIVEN),
    **dict.fromkeys(ENDING, _ENDING),
    messages.ACT: _ASKING,
}
_LEAST_LOG_PROBABILITY = -1e4
_Key = tuple[int, str, bool]


def batch_rows(
    arrivals: Iterable[Arrival], policies: Mapping[str, Policy], policy_of: Callable[[Lane], str]
) -> list[Rows]:
    """Each batch is all given rows, all ending, or all asking.

    Clients with a deadline have batches of their own, which are answered during an update too.
    """
    groups: dict[tuple[int, str, str, bool, bool], list[Block]] = {}
    state = next(iter(policies.values())).observations.state  # All have it, or none.
    for arrival in arrivals:
        real_time = arrival.client.real_time
        for block in arrival.blocks:
            if state is not None:
                block.states = states_of(arrival, block, state.source)
            for (stage, policy, train), part in _sort(block, policy_of):
                groups.setdefault((stage, policy, block.role, train, real_time), []).append(part)
    return [
        _as_rows(name, policies[name], train, stage == _GIVEN, blocks)
        for (stage, name, _, train, _), blocks in sorted(groups.items())
    ]


def batch_again(last: Rows, block: Block, policy: Policy) -> Rows:
    """The batch of a block that holds the lanes of `last` again, with no mask or info."""
    seen = policy.observations(last.lanes, block.observations, learn=last.train)
    infos: list[dict] = [{} for _ in last.lanes]
    return Rows(
        last.policy,
        last.lanes,
        last.train,
        last.kinds,
        block.rewards,
        seen,
        last.mask,
        infos,
        None,
        False,
    )


def _sort(block: Block, policy_of: Callable[[Lane], str]) -> list[tuple[_Key, Block]]:
    """Splits a block by stage, policy and whether its rows train."""
    lanes, kinds = block.lanes, block.kinds
    if len(lanes) == 1:
        return [((_STAGES[kinds[0]], policy_of(lanes[0]), lanes[0].episode.train), block)]
    trains = [lane.episode.train for lane in lanes]
    if not lanes[0].episode.client.multi_agent and trains.count(train := trains[0]) == len(lanes):
        policy, first = policy_of(lanes[0]), len(lanes) - kinds.count(messages.ACT)
        if not first:
            return [((_ASKING, policy, train), block)]
        if first < len(lanes) and ENDING.issuperset(kinds[:first]):  # As our clients send them.
            return [
                ((_ENDING, policy, train), block.select(range(first))),
                ((_ASKING, policy, train), block.select(range(first, len(lanes)))),
            ]
    keys = zip(map(_STAGES.__getitem__, kinds), map(policy_of, lanes), trains, strict=True)
    runs: dict[_Key, list[range]] = {}
    start = 0
    for key, run in itertools.groupby(keys):
        stop = start + len(list(run))
        runs.setdefault(key, []).append(range(start, stop))
        start = stop
    if len(runs) == 1:
        return [(key, block)]
    return [
        (key, block.select(own[0] if len(own) == 1 else list(itertools.chain(*own))))
        for key, own in runs.items()
    ]


def _as_rows(name: str, policy: Policy, train: bool, given: bool, blocks: list[Block]) -> Rows:
    first, actions, train = blocks[0], policy.actions, train and not policy.is_past
    if len(blocks) == 1:
        lanes, kinds, rewards = first.lanes, first.kinds, first.rewards
        observations, infos = first.observations, first.infos or [{} for _ in lanes]
        masked = bool(first.masks)
    else:
        lanes = [lane for block in blocks for lane in block.lanes]
        kinds = [kind for block in blocks for kind in block.kinds]
        rewards = [reward for block in blocks for reward in block.rewards]
        observations = _joined([block.observations for block in blocks])
        infos = [info for block in blocks for info in block.infos or [{} for _ in block.lanes]]
        masked = any(block.masks for block in blocks)
    mask = None
    if actions.takes_masks and masked:
        mask = np.concatenate([actions.logit_mask(b.masks, len(b.lanes)) for b in blocks])
    elif actions.takes_masks:
        mask = actions.logit_mask(None, len(lanes))
    states = None
    if train and first.states:
        states = first.states if len(blocks) == 1 else _joined([b.states or [] for b in blocks])
    observations = policy.observations(lanes, observations, learn=train, states=states)
    rows = Rows(name, lanes, train, kinds, rewards, observations, mask, infos, None, masked)
    if given:
        *columns, log_probabilities = _joined([_chosen(block, actions) for block in blocks])
        rows.kinds, rows.given = [messages.ACT] * len(lanes), Given(columns, log_probabilities)
    return rows


def _chosen(block: Block, actions: ActionMap) -> list[np.ndarray]:
    """A block's actions as the model's, and then their log-probabilities."""
    assert block.actions is not None
    columns = actions.to_model(block.actions)
    log_probabilities = np.full(len(block.lanes), NEVER, np.float32)
    if block.draws is not None:
        sampled = np.equal(block.kinds, messages.SAMPLED)
        actions.adopt_samples(columns, block.draws.samples, sampled)
        drawn = block.draws.log_probabilities[sampled]
        log_probabilities[sampled] = drawn.clip(min=_LEAST_LOG_PROBABILITY)
    return [*columns, log_probabilities]


def _joined(parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(columns) for columns in zip(*parts, strict=True)]
