"""The general actor: every step passes through RLlib's real connectors and episode callbacks."""

import functools
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns as Column
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO
from ray.rllib.utils.spaces.space_utils import unbatch

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns, Layout
from bridge_server.errors import ConfigError
from bridge_server.hub.client import Lane
from bridge_server.policy.actions import MASK, NEVER, NEXT_MASK
from bridge_server.rllib.acting.episodes import as_chunk
from bridge_server.rllib.acting.module_actor import ModuleActor
from bridge_server.rllib.compat import internals
from bridge_server.sampling.actor import Rows
from bridge_server.sampling.chunk import Chunk

# Nobody cuts an evaluation episode, so its steps are dropped at this length.
_LONGEST_EVALUATION_CHUNK = 1000


class Pipelines:
    """One policy's connectors. They see one agent at a time, however many there are."""

    def __init__(self, config: AlgorithmConfig, observations: Layout, actions: Layout) -> None:
        config = config.copy(copy_frozen=False).multi_agent(policies={DEFAULT_MODULE_ID})
        # ActionMap does both afterwards, for either actor.
        config.normalize_actions = config.clip_actions = False
        pair = (observations.space, actions.space)
        spaces = {INPUT_ENV_SPACES: pair, INPUT_ENV_SINGLE_SPACES: pair}
        if (make := internals.own_parts(config)["env_to_module_connector"]) is not None:
            config.env_runners(env_to_module_connector=functools.partial(_for_one_agent, make))
        self.to_module = config.build_env_to_module_connector(spaces=spaces)
        self.to_env = config.build_module_to_env_connector(spaces=spaces)
        # A second copy, so that evaluations leave no trace in the first one's state.
        self.to_module_greedy = config.build_env_to_module_connector(spaces=spaces)
        for connector in self.to_module_greedy.connectors:
            if isinstance(connector, MeanStdFilter):
                internals.freeze_filter(connector)


def _for_one_agent(make: Callable[..., Any], *arguments: Any) -> Any:
    connectors = make(*arguments)
    for connector in force_list(connectors):
        if internals.expects_several_agents(connector):
            raise ConfigError(
                f"{type(connector).__name__}: connectors see one agent at a time here, and each "
                "policy has its own. Leave out multi_agent=True."
            )
    return connectors


@dataclass
class _LaneBuffer:
    episode: SingleAgentEpisode
    # For callbacks. No two open lanes have the same.
    env_index: int
    action: Any = None
    outputs: dict[str, Any] = field(default_factory=dict)
    earlier_chunks: list[SingleAgentEpisode] = field(default_factory=list)


class PipelineActor(ModuleActor):
    """`notify(callback_name, **arguments)` is called for training episodes, if it is given."""

    def __init__(
        self, *args: Any, pipelines: Pipelines, notify: Callable[..., None] | None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.pipelines = pipelines
        self._notify = notify
        self._buffers: dict[Hashable, _LaneBuffer] = {}
        self._free_indices: list[int] = []

    def observe(self, rows: Rows) -> None:
        pipeline = self.pipelines.to_module if rows.train else self.pipelines.to_module_greedy
        fresh = [lane not in self._buffers for lane in rows.lanes]
        if any(fresh) and not rows.train:
            pipeline.set_state(self.pipelines.to_module.get_state())
        observations = unbatch(self.observations.join(rows.observations))
        for index, lane in enumerate(rows.lanes):
            if fresh[index]:
                self._open(lane, rows).add_env_reset(observations[index], rows.infos[index])
            else:
                self._step(self._buffers[lane], rows, index, observations[index])
        buffers = [self._buffers[lane] for lane in rows.lanes]
        shared: dict[str, Any] = {}
        batch = pipeline(
            rl_module=self.module,
            episodes=[buffer.episode for buffer in buffers],
            explore=self.explores(rows),
            shared_data=shared,
        )
        rows.prepared = batch, shared
        for buffer, is_fresh in zip(buffers, fresh, strict=True):
            self._call("on_episode_start" if is_fresh else "on_episode_step", buffer, rows)
            if buffer.episode.is_done:
                self._call(
                    "on_episode_end", buffer, rows, prev_episode_chunks=buffer.earlier_chunks
                )

    def act(self, rows: Rows, env_steps: int) -> Columns:
        batch, shared = rows.prepared
        buffers = [self._buffers[lane] for lane in rows.lanes]
        outputs = self.pipelines.to_env(
            rl_module=self.module,
            batch=self.forward(batch, rows, env_steps),
            episodes=[buffer.episode for buffer in buffers],
            explore=self.explores(rows),
            shared_data=shared,
        )
        actions = outputs.pop(Column.ACTIONS)
        for_simulator = outputs.pop(Column.ACTIONS_FOR_ENV, actions)
        if rows.mask is not None:
            outputs[MASK] = rows.mask
        if rows.given is not None:
            actions = for_simulator = self.actions.layout.join(rows.given.actions)
            if Column.ACTION_LOGP in outputs:
                outputs[Column.ACTION_LOGP] = rows.given.log_probabilities
        for index, (buffer, action) in enumerate(zip(buffers, unbatch(actions), strict=True)):
            buffer.action = action
            buffer.outputs = {name: column[index] for name, column in outputs.items()}
            buffer.outputs[WEIGHTS_SEQ_NO] = self.weights_version
        return self.checked(for_simulator, rows)

    def amend(self, lane: Hashable, actions: Columns) -> None:
        buffer = self._buffers[lane]
        buffer.action = self.actions.layout.join([column[0] for column in actions])
        if Column.ACTION_LOGP in buffer.outputs:
            buffer.outputs[Column.ACTION_LOGP] = np.float32(NEVER)

    def cut(self, lane: Hashable, truncate: bool) -> Chunk:
        buffer = self._buffers[lane]
        chunk = buffer.episode
        if not chunk.is_done:
            buffer.episode = chunk.cut(len_lookback_buffer=self.lookback)
            if self._notify is not None:
                # The learner changes the chunk that it is given.
                buffer.earlier_chunks.append(chunk.slice(slice(None)))
            if truncate:
                chunk.is_truncated, buffer.episode.id_ = True, uuid.uuid4().hex
        return self.labelled(as_chunk(chunk.to_numpy(), self.name, None), lane)

    def memory(self, lane: Hashable) -> dict[str, np.ndarray]:
        outputs = self._buffers[lane].outputs if lane in self._buffers else {}
        return outputs.get(Column.STATE_OUT, self.initial_state) or {}

    def forget(self, lane: Hashable) -> None:
        super().forget(lane)
        if (buffer := self._buffers.pop(lane, None)) is not None:
            self._free_indices.append(buffer.env_index)

    def _open(self, lane: Hashable, rows: Rows) -> SingleAgentEpisode:
        episode = SingleAgentEpisode(
            observation_space=self.observations.space, action_space=self.actions.layout.space
        )
        if isinstance(lane, Lane) and lane.agent is not None:  # A loaded policy has no Lanes.
            episode.custom_data["agent"] = lane.agent
        env_index = self._free_indices.pop() if self._free_indices else len(self._buffers)
        self._buffers[lane] = _LaneBuffer(episode, env_index)
        self._call("on_episode_created", self._buffers[lane], rows)
        return episode

    def _step(self, buffer: _LaneBuffer, rows: Rows, index: int, observation: Any) -> None:
        if not rows.train and len(buffer.episode) >= _LONGEST_EVALUATION_CHUNK:
            buffer.episode = buffer.episode.cut(len_lookback_buffer=self.lookback)
        if rows.mask is not None and self.keeps_next_masks:
            buffer.outputs[NEXT_MASK] = rows.mask[index]
        buffer.episode.add_env_step(
            observation,
            buffer.action,
            rows.rewards[index],
            rows.infos[index],
            terminated=rows.kinds[index] == messages.TERMINATED,
            truncated=rows.kinds[index] == messages.TRUNCATED,
            extra_model_outputs=buffer.outputs,
        )

    def _call(self, name: str, buffer: _LaneBuffer, rows: Rows, **arguments: Any) -> None:
        if self._notify is not None and rows.train:
            episode, index = buffer.episode, buffer.env_index
            self._notify(name, episode=episode, env_index=index, rl_module=self.module, **arguments)
