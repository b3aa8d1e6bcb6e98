"""Joins the policies into one file, with its metadata."""

import base64
import contextlib
import json
from collections.abc import Mapping
from typing import Any

import onnx

from bridge_client.inference import graph
from bridge_client.transport.channel import FilePath
from bridge_server.checkpoints import declaration_to_json, read_checkpoint
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.export.actions import ActionHead
from bridge_server.rllib.export.graph_builder import ExportError, GraphBuilder, assemble
from bridge_server.rllib.export.memory import Memory
from bridge_server.rllib.export.observations import add_observations, input_scaling
from bridge_server.rllib.export.observed import observed
from bridge_server.rllib.export.tracing import add_module
from bridge_server.rllib.state.saved_policy import ACTING_PARTS, options_of
from bridge_server.rllib.state.snapshot import policy_set_of


def export_checkpoint(
    checkpoint: FilePath, config: Any = None, options: Mapping[str, Any] | None = None
) -> bytes:
    """`options` go on top of the run's."""
    saved = read_checkpoint(checkpoint, ACTING_PARTS)
    exporter = Exporter(policy_set_of(saved, config), {**options_of(saved), **(options or {})})
    return exporter.serialize(saved.content["counters"]["env_steps"])


class Exporter:
    """Builds the graph once. Each `serialize` then only swaps its weights.

    Only a graph for `training` has correlated noise, which needs a state.
    """

    def __init__(
        self,
        policy_set: PolicySet,
        options: Mapping[str, Any] | None = None,
        *,
        training: bool = False,
    ) -> None:
        self._training = training
        self._policy_set, self._map = policy_set, policy_set.policy_map
        self._policies: dict[str, Any] = {}
        builders = []
        for name in policy_set.policies:
            try:
                builders.append(self._build_policy(name))
            except ExportError as error:
                raise ExportError(f'The policy "{name}" cannot be exported: {error}') from error
        self._model = assemble(builders)
        sources = {name: source for builder in builders for name, source in builder.sources.items()}
        tensors = self._model.graph.initializer
        self._weights = [(each, sources[each.name]) for each in tensors if each.name in sources]
        declaration = self._map.declaration
        self._metadata = {
            graph.FORMAT_KEY: str(graph.FORMAT),
            graph.HELLO_KEY: base64.b64encode(declaration.to_hello().SerializeToString()).decode(),
            graph.OPTIONS_KEY: json.dumps(dict(options or {})),
            "bridge.spaces": json.dumps(declaration_to_json(declaration)),
        }
        self._usual = {role: self._usual_policy(role) for role in declaration.roles}

    @property
    def knows_all_agents(self) -> bool:
        """False if only a pattern or a user's function can tell the policy of a new agent."""
        return all(self._usual.values())

    def serialize(self, env_steps: int) -> bytes:
        """The file with the present weights. `env_steps` sets DQN's epsilon."""
        for tensor, source in self._weights:
            tensor.raw_data = source(env_steps).tobytes()
        described = {"policies": self._policies, "roles": self._roles(), "agents": self._map.agents}
        metadata = {**self._metadata, graph.POLICIES_KEY: json.dumps(described)}
        if not self._training:
            metadata[graph.OBSERVED_KEY] = json.dumps(observed(self._policy_set))
        onnx.helper.set_model_props(self._model, metadata)
        return self._model.SerializeToString()

    def _build_policy(self, name: str) -> GraphBuilder:
        policy, actor = self._policy_set.policies[name], self._policy_set.actors[name]
        builder = GraphBuilder(f"{name}/" if self._map.declaration.multi_agent else "")
        memory = Memory(builder)
        pipelines = self._policy_set.pipelines.get(name)
        scaling = input_scaling(actor.module, policy.observations, pipelines)
        layout, seen = add_observations(builder, memory, policy.observations, pipelines, scaling)
        head = ActionHead(builder, policy.actions, actor.explore)
        if self._training and actor.noise is not None:
            head.correlate(actor.noise, memory)
        add_module(builder, memory, head, actor, layout, seen, scaling.keys())
        memory.close()
        self._policies[name] = {"prefix": builder.prefix, "state_size": memory.size, **head.sizes}
        return builder

    def _usual_policy(self, role: str) -> str:
        if self._map.choose is None:
            return "" if role in self._map.by_pattern else self._map.by_role[role]
        spaces = self._map.declaration.roles[role]
        fitting = [name for name, own in self._map.roles.items() if own == spaces]
        return fitting[0] if len(fitting) == 1 else ""

    def _roles(self) -> dict[str, Any]:
        roles: dict[str, Any] = {r: {"policy": p, "agents": {}} for r, p in self._usual.items()}
        for (role, agent), policy in self._map.by_agent.items():
            roles[role]["agents"][agent] = policy
        for agent, role in self._map.agents.items():
            if not self._usual[role]:
                roles[role]["agents"][agent] = self._chosen_policy(role, agent)
        return roles

    def _chosen_policy(self, role: str, agent: str) -> str:
        """Agents are remembered as text, and a user's function may want the number that one was."""
        if agent.removeprefix("-").isdecimal():
            with contextlib.suppress(Exception):  # It wanted the text.
                return self._map.policy_for(role, int(agent), remember=False)
        return self._map.policy_for(role, agent, remember=False)
