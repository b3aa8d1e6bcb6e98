"""A recording's steps, by policy and as its model takes them."""

import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bridge_client.wire.layout import Columns, Layout
from bridge_server.errors import SettingError
from bridge_server.policy.actions import MASK, NEXT_MASK
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.learning.transitions import CHOSEN
from bridge_server.sampling.actor import Policy
from bridge_server.sampling.chunk import Chunk
from bridge_server.sampling.screening.recorded import plausible_episodes

if TYPE_CHECKING:
    from bridge_server.recording.reader import Stretch

logger = logging.getLogger(__name__)


def read_recording(path: str, policy_map: PolicyMap, selection: str) -> dict[str, list["Stretch"]]:
    from bridge_server.recording.reader import read_stretches  # pyarrow takes a while to import.

    by_policy: dict[str, list[Stretch]] = {}
    state_space = policy_map.critic_state_space
    states = None if state_space is None else Layout(state_space, "state")
    with_states = states is not None
    for stretch in read_stretches(path, policy_map.declaration, selection, with_states=with_states):
        by_policy.setdefault(policy_map.policy_for(stretch.role, stretch.agent), []).append(stretch)
    if not by_policy and selection == "all":
        raise SettingError("input", f"{path} holds no steps.")
    if not by_policy:
        raise SettingError(
            "learn_from",
            f'{path} holds no steps of the kind "{selection}". With "all", evaluation episodes '
            "count too.",
        )
    for name, own in by_policy.items():
        layout = Layout(policy_map.roles[name].observation_space, "observation")
        by_policy[name] = plausible_episodes(own, layout, states, path)
        if not by_policy[name]:
            raise SettingError("input", f'each episode of "{name}" in {path} is implausible.')
    steps = sum(len(stretch.rewards) for own in by_policy.values() for stretch in own)
    logger.info("Learning from %s recorded steps in %s.", f"{steps:,}", path)
    return by_policy


def model_observations(stretches: Sequence["Stretch"], policy: Policy) -> Columns:
    """The rows of all the stretches, one after another."""
    convert = policy.observations
    by_leaf = zip(*(stretch.observations for stretch in stretches), strict=True)
    states = zip(*(stretch.states or () for stretch in stretches), strict=True)
    lanes = [object() for _ in stretches]
    sizes = (len(stretch.rewards) + 1 for stretch in stretches)
    # Restored weights are fitted to the normaliser that came with them.
    is_new = not any(normalizer.count for normalizer in convert.normalizers.values())
    columns = convert(
        [*itertools.chain(*map(itertools.repeat, lanes, sizes))],
        [np.concatenate(parts) for parts in by_leaf],
        learn=is_new,
        states=[np.concatenate(parts) for parts in states] or None,
    )
    for lane in lanes:
        convert.forget(lane)
    return [c.astype(np.float32) if c.dtype == np.float64 else c for c in columns]


def recorded_chunks(name: str, stretches: Sequence["Stretch"], policy: Policy) -> list[Chunk]:
    """For a replay buffer, which needs the observation after each step."""
    observations, chunks, start = model_observations(stretches, policy), [], 0
    for number, stretch in enumerate(stretches):
        count = len(stretch.rewards) - (not stretch.terminated and not stretch.has_last)
        outputs = {CHOSEN: stretch.chosen[:count]}
        if policy.actions.takes_masks:
            masks = policy.actions.logit_mask(stretch.masks, len(stretch.rewards))
            masks = np.concatenate([masks, np.ones_like(masks[:1])])
            outputs |= {MASK: masks[:count], NEXT_MASK: masks[1 : count + 1]}
        actions = policy.actions.to_model(stretch.actions)
        chunk = Chunk(
            name,
            f"recorded {number}",
            0,
            policy.observations.layout.join([c[start : start + count + 1] for c in observations]),
            policy.actions.layout.join([column[:count] for column in actions]),
            stretch.rewards[:count],
            outputs,
            terminated=stretch.terminated,
            truncated=not stretch.terminated,
        )
        chunks += [chunk] * bool(count)
        start += len(stretch.rewards) + 1
    return chunks
