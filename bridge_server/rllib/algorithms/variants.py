"""What ES and MAML share: each training episode is played by a variant of the policy's weights."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import torch
import tree
from ray.rllib.core.columns import Columns
from torch import nn

from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch, PolicyModule
from bridge_server.sampling.actor import Rows

_VARIANTS = "variants"


class VariantModule(PolicyModule):
    """A policy that can also act by other weights, given as one flat vector."""

    fast_paths = FastPath.UPDATE | FastPath.EXPORT

    def weights(self) -> torch.Tensor:
        return nn.utils.parameters_to_vector(self.parameters())

    def named(self, weights: torch.Tensor) -> dict[str, torch.Tensor]:
        """A flat vector as the parameters that it stands for."""
        own = dict(self.named_parameters())
        parts = weights.split([value.numel() for value in own.values()])
        return {name: part.view_as(own[name]) for name, part in zip(own, parts, strict=True)}

    def logits(self, weights: torch.Tensor, observation: Any) -> torch.Tensor:
        network = nn.Sequential(OrderedDict(encoder=self.encoder, policy_head=self.policy_head))
        given = self.named(weights)
        return torch.func.functional_call(network, given, (observation,), tie_weights=False)

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        if (variants := batch.get(_VARIANTS)) is None:
            return super()._forward(batch, **kwargs)
        observation = batch[Columns.OBS]
        if all(weights is variants[0] for weights in variants):
            return {Columns.ACTION_DIST_INPUTS: self.logits(variants[0], observation)}
        batches_of_one = tree.map_structure(lambda leaf: leaf[:, None], observation)
        logits = torch.vmap(self.logits)(torch.stack(variants), batches_of_one)
        return {Columns.ACTION_DIST_INPUTS: logits[:, 0]}

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        return {}


class Variant:
    """The weights by which one lane acts. The actor tells it what came of them."""

    def __init__(self, weights: torch.Tensor) -> None:
        self.weights = weights

    def add(self, chunk: Any) -> None:
        """Takes the steps since the last chunk."""

    def end(self, total_reward: float | None) -> None:
        """Takes the return, or None if the episode broke off."""


class VariantActor:
    """Goes on top of an actor.

    `draw_variant` is called at each lane's first action, with its episode's options as JSON.
    """

    module: VariantModule

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.draw_variant: Callable[[str], Variant] | None = None
        self._variants: dict[Hashable, Variant] = {}

    def forward(self, batch: Batch, rows: Rows, env_steps: int) -> Batch:
        if rows.train and self.draw_variant is not None:
            for lane in rows.lanes:
                if rows.given is not None:
                    self._disqualify(lane)
                elif lane not in self._variants:
                    self._variants[lane] = self.draw_variant(lane.episode.options)
            batch = {**batch, _VARIANTS: [self._variants[lane].weights for lane in rows.lanes]}
        return super().forward(batch, rows, env_steps)  # type: ignore[misc]

    def labelled(self, chunk: Any, lane: Hashable) -> Any:
        if lane in self._variants:
            self._variants[lane].add(chunk)
        return super().labelled(chunk, lane)  # type: ignore[misc]

    def forget(self, lane: Any) -> None:
        if (variant := self._variants.pop(lane, None)) is not None:
            variant.end(lane.total_reward if lane.episode.whole else None)
        super().forget(lane)  # type: ignore[misc]

    def _disqualify(self, lane: Hashable) -> None:
        """An episode with logged actions says nothing of any variant."""
        if lane in self._variants:
            self._variants[lane].end(None)
        self._variants[lane] = Variant(self.module.weights().detach())
