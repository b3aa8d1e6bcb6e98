"""From RLlib's layers to ours."""

import re
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from bridge_server.importing.saved import Parameter, Refusal

# The strides of RLlib's default convolutions, by the side of the image.
_DEFAULT_STRIDES = {96: [4, 2, 2], 84: [4, 2, 1], 64: [2, 2, 2, 2], 42: [2, 2, 1], 10: [2, 2]}

Layer = dict[str, Parameter]  # "weight" and "bias"


class Renamer:
    """Hands out RLlib's parameters, and makes sure that none is forgotten."""

    def __init__(self, theirs: Mapping[str, Parameter]) -> None:
        self._left = dict(theirs)
        self._ours: dict[str, Parameter] = {}

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._left)

    def take(self, pattern: str) -> list[Layer]:
        """Removes the layers whose names match, in the order in which they run."""
        layers: dict[str, Layer] = {}
        for name in list(self._left):
            layer, _, kind = name.rpartition(".")
            if re.fullmatch(pattern, layer):
                layers.setdefault(layer, {})[kind] = self._left.pop(name)
        return list(layers.values())

    def put(self, name: str, layer: Layer) -> None:
        self._ours.update({f"{name}.{kind}": parameter for kind, parameter in layer.items()})

    def put_mlp(self, name: str, layers: list[Layer]) -> None:
        for group, rank in (("layers", 2), ("norms", 1)):
            chosen = [layer for layer in layers if layer["weight"].value.ndim == rank]
            for index, layer in enumerate(chosen):
                self.put(f"{name}.mlp.{group}.{index}", layer)
        if any(layer["weight"].value.ndim > 2 for layer in layers):
            raise Refusal("its model has convolutions where RLlib's default has none.")

    def put_convolutions(self, encoder: str, layers: list[Layer]) -> None:
        if any(layer["weight"].value.ndim != 4 for layer in layers):
            raise Refusal("its CNN has layer norms or dense layers (post_fcnet_hiddens).")
        for index, layer in enumerate(layers):
            self.put(f"{encoder}.leaves.0.cnn.convs.{index}", layer)

    def finish(self) -> dict[str, Parameter]:
        if self._left:
            raise Refusal(f"its model is not a default one: it has the layer {min(self._left)}.")
        return self._ours


def conv_filters(
    model: Mapping[str, Any], space: spaces.Space, layers: list[Layer]
) -> list[list[Any]]:
    """The filters of the config, or else RLlib's defaults, whose widths change with its version."""
    if model.get("conv_filters"):
        return [list(spec) for spec in model["conv_filters"]]
    strides = _DEFAULT_STRIDES[(space.shape or ())[1]]
    shapes = [layer["weight"].value.shape for layer in layers]
    return [[shape[0], list(shape[2:]), step] for shape, step in zip(shapes, strides, strict=True)]


def shape_settings(parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """The `model.*` settings that show in the parameters, whatever the config says."""

    def widths(prefix: str) -> list[int]:
        biases = (p for n, p in parameters.items() if n.startswith(prefix) and n.endswith(".bias"))
        return [len(bias.value) for bias in biases]

    settings: dict[str, Any] = {
        "fcnet_hiddens": widths("encoder.mlp.layers."),
        "fcnet_use_layernorm": bool(widths("encoder.mlp.norms.")),
        "head_fcnet_hiddens": widths("policy_head.mlp.layers."),
        "head_fcnet_use_layernorm": bool(widths("policy_head.mlp.norms.")),
        "free_log_std": "policy_head.log_std" in parameters,
        "vf_share_layers": not any(name.startswith("value_encoder.") for name in parameters),
        "use_lstm": "encoder.lstm.weight_hh_l0" in parameters,
        "value_scale": 1.0,
    }
    if settings["use_lstm"]:
        settings["lstm_cell_size"] = parameters["encoder.lstm.weight_hh_l0"].value.shape[1]
    if widths("encoder.leaves.0.cnn."):
        settings["image_features"] = None
    return settings
