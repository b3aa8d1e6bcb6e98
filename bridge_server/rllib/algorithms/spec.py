"""All that the bridge must know of an algorithm."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Layout
from bridge_client.wire.masks import choice_counts
from bridge_server.config.settings import CORRELATION, LIMIT, WHOLE, Kind
from bridge_server.errors import ConfigError
from bridge_server.policy.actions import bounded
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.loops import BridgeAlgorithm

# Takes a learner, a policy, that policy's value of a setting, and the steps so far.
Setter = Callable[[Any, str, Any, int], None]
# A one-hot vector or a row of logits this wide would exhaust memory in the first batch.
_MOST_CHOICES = 2**20

# For `AlgorithmSpec.preset`: what makes it independent of a task's units.
NORMALIZED = {"model.normalize_inputs": True, "normalize_returns": True}

# For `AlgorithmSpec.unused`.
NO_CRITIC = dict.fromkeys(("model.vf_share_layers", "model.value_scale"), "It has no critic.")
NO_SPREAD = {"model.initial_std": "It samples no Gaussian."}
# Of algorithms that play variants of their weights, and rank or standardise what those earn.
VARIANTS = {
    "model.normalize_inputs": "Use normalize_observations.",
    "normalize_returns": "The returns' units make no difference to it.",
}
ONE_STEP = dict.fromkeys(
    ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch", "rollout_fragment_length"),
    "It learns from whole episodes, all at once.",
)


def is_discrete(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Discrete)


def is_bounded_box(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and bool(bounded(Layout(space, "action").leaves[0]).all())


# For `AlgorithmSpec.actions`.
DISCRETE = (is_discrete, "a Discrete")
BOUNDED = (is_bounded_box, "a Box with finite bounds")
DISCRETE_OR_BOUNDED = (
    lambda space: is_discrete(space) or is_bounded_box(space),
    "a Discrete, or a Box with finite bounds",
)


@dataclass(frozen=True)
class Setting:
    """One of an algorithm's own. Its default is the config's attribute of that name, or None."""

    kind: Kind
    # Whether it may change while training runs.
    live: bool = True
    # Needed only if the value is kept outside the config. It runs after each change and each
    # restore, and then the weights go to the actors.
    setter: Setter | None = None


# For `AlgorithmSpec.settings`, where the learner is a MaskingLearner that sees sampled logits.
MAX_KL = {"max_kl": Setting(LIMIT)}
# Where actions are a Gaussian's or epsilon-greedy, and the learner takes steps of any policy.
NOISE_CORRELATION = {"noise_correlation": Setting(CORRELATION, live=False)}
# Where the actor's loss takes the column IMITATION.
IMITATION_HALF_LIFE = {"imitation_half_life": Setting(WHOLE)}
# For the setting `input`.
RECORDING = Setting(Kind(str | None, "the path of a recording"), live=False)


@dataclass(frozen=True)
class AlgorithmSpec:
    name: str
    algorithm: Any
    # Settings that suit most tasks, whatever their units.
    preset: Mapping[str, Any] = field(default_factory=dict)
    # The default module; None leaves the algorithm's own.
    module: type | None = None
    # These go beneath the algorithm's and the learner's class, whichever subclass a user gave.
    loop: type = BridgeAlgorithm
    learner: type = MaskingLearner
    # Whether it keeps a replay buffer, and so learns from steps of any policy.
    replays: bool = False
    # Whether its learner keeps slow copies of an ActorCritic's policy.
    target_policy: bool = False
    # If it learns from a recording: takes the config, and gives the spaces of the one named there.
    recorded_spaces: Callable[[Any], Declaration] | None = None
    # The action spaces that it can do, and their description.
    actions: tuple[Callable[[spaces.Space], bool], str] = (lambda _: True, "")
    # Whether it takes an integer Box as continuous.
    continuous: bool = False
    recurrent: bool = True
    needs_team: bool = False
    # If it can play its past selves, what that changes in its preset.
    self_play: Mapping[str, Any] | None = None
    # Settings that it has and does not use, each with what to do instead.
    unused: Mapping[str, str] = field(default_factory=dict)
    # Settings that stand for several others.
    shorthands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Adds to the config what depends on the simulator.
    bind: Callable[[Any, PolicyMap], None] | None = None
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # A mixin that goes on top of the actor's class.
    actor: type | None = None
    several_agents: bool = True
    # False if a client cannot act for it from an exported policy.
    local_inference: bool = True
    # False if its loop needs the sampler and the learner in its own process.
    runners: bool = True
    # False if it takes no RLModule, or no connectors, of the user's own.
    own_module: bool = True
    own_connectors: bool = True
    # Set by `spec_of` for a user's own Algorithm class, whose training step may do anything.
    own_class: bool = False

    def check_parts(self, config: Any) -> None:
        """Refuses parts of the user's own that it would not use."""
        parts, name = internals.own_parts(config), config.algo_class.__name__
        if not self.own_module and internals.module_class(config) is not self.module:
            raise ConfigError(f"{name} takes no RLModule of your own; use its model settings.")
        if parts["env_to_module_connector"] and config.model_config.get("normalize_inputs"):
            raise ConfigError(
                "model.normalize_inputs cannot see what your own connectors give the model. Use "
                "normalize_observations, or a MeanStdFilter."
            )
        if not self.own_connectors and (
            parts["env_to_module_connector"] or parts["learner_connector"]
        ):
            raise ConfigError(
                f"{name} takes no connectors of your own; use normalize_observations and "
                "frame_stack."
            )

    def objection(self, declaration: Declaration) -> str:
        """Says why it cannot train such a simulator, or returns nothing."""
        if self.needs_team and not declaration.multi_agent:
            return f"{self.name} trains a team, and this simulator has one agent. Use DQN or SAC."
        if declaration.multi_agent and not self.several_agents:
            return f"{self.name} trains one agent, and this simulator has several. Use PPO."
        accepts, description = self.actions
        for name, role in declaration.roles.items():
            names = declaration.space_names(name)
            if not accepts(role.action_space):
                return (
                    f"{names[1]}: {self.name} needs {description}, got {role.action_space}. "
                    "PPO, APPO and IMPALA can do any action space."
                )
            for space_name, space in zip(names, role, strict=True):
                for leaf in Layout(space, space_name).leaves:
                    if (count := sum(choice_counts(leaf.space))) > _MOST_CHOICES:
                        return (
                            f"{leaf.label}: {count:,} choices, and the limit is "
                            f"{_MOST_CHOICES:,}. Use a Box for a quantity."
                        )
        return ""
