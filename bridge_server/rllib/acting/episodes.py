"""Chunks to and from RLlib's episodes, which only its own parts and the user's need."""

import uuid
from typing import Any

import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from bridge_server.policy.actions import OFF_POLICY
from bridge_server.sampling.chunk import Chunk


def as_chunk(episode: SingleAgentEpisode, policy: str, agent: Any) -> Chunk:
    """Takes an episode of arrays."""
    return Chunk(
        policy,
        episode.id_,
        episode.t_started,
        episode.get_observations(),
        episode.get_actions(),
        np.asarray(episode.get_rewards()),
        {name: episode.get_extra_model_outputs(name) for name in episode.extra_model_outputs},
        episode.get_infos(),
        episode.is_terminated,
        episode.is_truncated,
        off_policy=OFF_POLICY in episode.custom_data,
        agent=agent,
        episode=episode,
    )


def as_episode(
    chunk: Chunk, observation_space: spaces.Space, action_space: spaces.Space, several: bool
) -> SingleAgentEpisode:
    """With `several` policies it is named after its own, which is all that a learner needs.

    MultiAgentEpisode is avoided: it drops some newcomers, and raises when an id returns.
    """
    episode = chunk.episode
    if episode is None:
        episode = _built(chunk, observation_space, action_space)
    for name in chunk.outputs.keys() - episode.extra_model_outputs.keys():
        episode.extra_model_outputs[name] = InfiniteLookbackBuffer(chunk.outputs[name])
    if chunk.off_policy:
        episode.custom_data[OFF_POLICY] = True
    if several:
        episode.agent_id, episode.module_id = chunk.agent, chunk.policy
        # The learner merges episodes that share this, out of order.
        episode.multi_agent_episode_id = uuid.uuid4().hex
    return episode


def _built(chunk: Chunk, observed: spaces.Space, done: spaces.Space) -> SingleAgentEpisode:
    earlier = chunk if chunk.lookback is None else chunk.lookback
    count = 0 if chunk.lookback is None else len(earlier)

    def buffer(before: Any, column: Any) -> InfiniteLookbackBuffer:
        whole = tree.map_structure(lambda a, b: np.concatenate([a[:count], b]), before, column)
        return InfiniteLookbackBuffer(whole, count)

    return SingleAgentEpisode(
        chunk.id,
        observations=buffer(earlier.observations, chunk.observations),
        observation_space=observed,
        infos=InfiniteLookbackBuffer(earlier.infos[:count] + chunk.infos, count),
        actions=buffer(earlier.actions, chunk.actions),
        action_space=done,
        rewards=buffer(earlier.rewards, chunk.rewards),
        extra_model_outputs={
            name: buffer(before, chunk.outputs[name]) for name, before in earlier.outputs.items()
        },
        terminated=chunk.terminated,
        truncated=chunk.truncated,
        t_started=chunk.start,
    )
