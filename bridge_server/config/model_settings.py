"""The `model.*` settings of the default networks. They have RLlib's names and defaults."""

from typing import Annotated, Any, Literal

from pydantic import AllowInfNan, BaseModel, BeforeValidator, ConfigDict, PositiveFloat, PositiveInt


def _lower(value: Any) -> Any:
    return "linear" if value is None else value.lower() if isinstance(value, str) else value


Activation = Annotated[
    Literal["tanh", "relu", "elu", "gelu", "silu", "swish", "linear"], BeforeValidator(_lower)
]
_Size = PositiveInt | tuple[PositiveInt, PositiveInt]
# Channels, kernel, stride and, if it is not "same", padding.
Filter = (
    tuple[PositiveInt, _Size, _Size] | tuple[PositiveInt, _Size, _Size, Literal["same", "valid"]]
)


class ModelSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    # Centres and scales each Box by the running statistics of the steps that are trained on.
    normalize_inputs: bool = False
    fcnet_hiddens: list[PositiveInt] = [256, 256]
    fcnet_activation: Activation = "tanh"
    fcnet_use_layernorm: bool = False
    # None derives them from each image's size.
    conv_filters: list[Filter] | None = None
    conv_activation: Activation = "relu"
    # The width of the layer that ends each CNN. Without one, the next layers can grow huge.
    image_features: PositiveInt | None = 128
    head_fcnet_hiddens: list[PositiveInt] = []
    head_fcnet_activation: Activation = "relu"
    head_fcnet_use_layernorm: bool = False
    free_log_std: bool = False
    # Of a new policy's Gaussians, where -1 to 1 spans an action's bounds.
    initial_std: Annotated[PositiveFloat, AllowInfNan(False)] | Literal["auto"] = 1.0
    log_std_clip_param: PositiveFloat = 20.0
    vf_share_layers: bool = False
    # Whether critics get the simulator's state too. With "auto" they do where they can.
    privileged_critic: bool | Literal["auto"] = False
    # The value head's output is multiplied by this, so that large returns are within its reach.
    value_scale: PositiveFloat = 1.0
    use_lstm: bool = False
    lstm_cell_size: PositiveInt = 256
    max_seq_len: PositiveInt = 20
