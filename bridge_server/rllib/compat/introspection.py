"""What the classes of RLlib and of its users do not declare, and so must be found out."""

from collections.abc import MutableMapping, Sequence
from typing import Any


def comes_with_ray(kind: type) -> bool:
    return kind.__module__.startswith("ray.")


def is_stock(kind: type) -> bool:
    """Whether a class is a part of RLlib proper. Its examples are a user's code."""
    return kind.__module__.startswith(
        ("ray.rllib.algorithms.", "ray.rllib.core.", "ray.rllib.utils.")
    )


def is_exactly(value: object, *kinds: type) -> bool:
    """An instance of a subclass is not, as it may do anything."""
    return type(value) in kinds


def has_replay_buffer(config: Any) -> bool:
    return hasattr(config, "replay_buffer_config")


def model_config_dict(model_config: Any) -> dict[str, Any]:
    """RLlib takes a dict or a dataclass."""
    return dict(model_config if isinstance(model_config, dict) else vars(model_config))


def is_epsilon_greedy(module: Any) -> bool:
    """Whether a module acts as RLlib's for DQN does."""
    return hasattr(module, "epsilon_schedule") and hasattr(module, "compute_q_values")


def inner_connectors(connector: Any) -> Sequence[Any] | None:
    """None if the connector is no pipeline."""
    return getattr(connector, "connectors", None)


def unbound_distribution(kind: Any) -> Any:
    """RLlib binds a distribution's arguments in a subclass."""
    return kind.__mro__[1] if getattr(kind, "__name__", "").endswith("Partial") else kind


def log_alphas(learner: Any) -> MutableMapping[str, Any]:
    """SAC's temperature for each policy. Other learners have none."""
    return getattr(learner, "curr_log_alpha", {})


def kl_coefficients(learner: Any) -> MutableMapping[str, Any] | None:
    return getattr(learner, "curr_kl_coeffs_per_module", None)


def entropy_schedulers(learner: Any) -> MutableMapping[str, Any] | None:
    return getattr(learner, "entropy_coeff_schedulers_per_module", None)


def is_own_buffer(kind: Any) -> bool:
    """Takes the `type` of a `replay_buffer_config`: a class, or its name or path."""
    if isinstance(kind, str):
        return "." in kind and not kind.startswith("ray.")
    return not comes_with_ray(kind)
