"""Whether a run's critics get the simulator's state, besides what their policies observe."""

from gymnasium import spaces

from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Layout
from bridge_server.errors import SettingError
from bridge_server.rllib.compat import internals
from bridge_server.rllib.setup.config_builder import PRIVILEGED_CRITIC, ConfigBuilder

# Each agent's steps hold a copy of the state, and PettingZoo's games give their whole screen.
_MOST_SHARED_BYTES = 2**16


def critic_state_space(builder: ConfigBuilder, declaration: Declaration) -> spaces.Space | None:
    """Raises if the setting insists on what cannot be had."""
    obstacle = _obstacle(builder, declaration)
    if obstacle and builder.value(PRIVILEGED_CRITIC) is True:
        raise SettingError(PRIVILEGED_CRITIC, f"{obstacle}.")
    return None if obstacle else declaration.state_space


def describe_state(builder: ConfigBuilder, declaration: Declaration) -> str:
    """A sentence on what becomes of a declared state. A team's algorithm always takes it."""
    if declaration.state_space is None or builder.spec.needs_team:
        return ""
    if obstacle := _obstacle(builder, declaration):
        return f"Training does not use the simulator's state: {obstacle}."
    return "The critic sees the simulator's state too. The policy never does."


def _obstacle(builder: ConfigBuilder, declaration: Declaration) -> str:
    wanted = builder.value(PRIVILEGED_CRITIC)
    if declaration.state_space is None:
        return "the simulator declares no state_space"
    if not builder.uses_default_module():
        return "an RLModule of your own gets only the observation"
    if not getattr(builder.spec.module, "critic_takes_state", False):
        return f"{builder.name} has no critic that takes one; PPO and SAC have"
    if not wanted:
        return f"{PRIVILEGED_CRITIC} is false"
    if builder.value("model.vf_share_layers") and hasattr(builder.spec.module, "compute_values"):
        return "with model.vf_share_layers, the policy would see what the critic sees"
    if internals.own_parts(builder.base)["env_to_module_connector"]:
        return "connectors of your own could pass it on to the policy"
    size = Layout(declaration.state_space, "state").row_bytes
    if wanted == "auto" and declaration.multi_agent and size > _MOST_SHARED_BYTES:
        return (
            f"each agent's step would keep its {size:,} bytes. Set {PRIVILEGED_CRITIC}=true if "
            "there is memory for that"
        )
    return ""
