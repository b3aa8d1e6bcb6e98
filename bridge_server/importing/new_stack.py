"""Checkpoints of RLlib's new API stack: RLModule, Learner and connector pipelines."""

from pathlib import Path
from typing import Any

from gymnasium import spaces

from bridge_client.wire.declaration import Role
from bridge_server.importing import pickled
from bridge_server.importing.layers import Renamer, conv_filters
from bridge_server.importing.saved import Filter, Parameter, Refusal, SavedPolicy, SavedRun
from bridge_server.importing.unpickling import Stub
from bridge_server.policy.policy_map import SOLE_POLICY

CONSTRUCTOR = "class_and_ctor_args.pkl"

_DEFAULT_MODULES = {"PPOTorchRLModule", "DefaultPPOTorchRLModule"}
_KNOWN_CONNECTORS = {
    "AddObservationsFromEpisodesToBatch",
    "AddStatesFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "AgentToModuleMapping",
    "BatchIndividualItems",
    "FlattenObservations",
    "MeanStdFilter",
    "NumpyToTensor",
}
_CLIP = "log_std_clip_param_const"
_STEPS, _EPISODES = "num_env_steps_sampled_lifetime", "num_episodes_lifetime"


def read_new_stack(source: Path, state: dict[str, Any]) -> SavedRun:
    arguments, keywords = pickled.load(source / CONSTRUCTOR)["ctor_args_and_kwargs"]
    config = pickled.attributes(arguments[0] if arguments else keywords["config"])
    if config.get("framework_str") != "torch":
        raise Refusal("it was trained with TensorFlow, and only torch models can be imported.")
    learner = source / "learner_group" / "learner"
    optimizers = pickled.load(learner / "state.pkl").get("optimizer", {})
    pipeline = _Pipeline(source / "env_runner" / "env_to_module_connector")
    # The new stack saves the KL coefficient and its counters only among its metrics.
    stats = state.get("metrics_logger", {}).get("stats", {})
    stats = {key if isinstance(key, str) else "--".join(key): own for key, own in stats.items()}
    policies = {}
    for path in sorted(path for path in (learner / "rl_module").iterdir() if path.is_dir()):
        module = _module_arguments(path)
        optimizer = optimizers.get(f"{path.name}_default_optimizer", {})
        role = Role(
            pipeline.raw_space(path.name, pickled.to_space(module["observation_space"], sort=True)),
            pickled.to_space(module["action_space"], sort=True),
        )
        parameters, settings = _network(
            pickled.load(min(path.glob("module_state.p*"), default=path / "module_state.pkl")),
            optimizer["state"] if "module_id" in optimizer else optimizer,
            pickled.attributes(module.get("model_config") or module.get("model_config_dict") or {}),
            role.observation_space,
        )
        kl_coeff = _latest(stats, f"learners--{path.name}--curr_kl_coeff")
        policies[path.name] = SavedPolicy(
            role, parameters, settings, pipeline.filter(path.name), kl_coeff
        )
    runner = pickled.load(source / "env_runner" / "state.pkl")
    episodes = _latest(stats, _EPISODES, f"env_runners--{_EPISODES}")
    # With remote runners, the local one hears of the latest steps an iteration late.
    env_steps = _latest(stats, _STEPS, f"env_runners--{_STEPS}") or runner.get(_STEPS, 0)
    return SavedRun(
        config=config,
        policies=policies,
        multi_agent=pipeline.multi_agent or list(policies) != [SOLE_POLICY],
        iteration=int(state.get("training_iteration", 0)),
        env_steps=int(env_steps),
        episodes=None if episodes is None else int(episodes),
    )


def _module_arguments(path: Path) -> dict[str, Any]:
    made = pickled.load(path / CONSTRUCTOR)
    arguments, keywords = made["ctor_args_and_kwargs"]
    module = pickled.attributes(arguments[0] if arguments else keywords)
    for part, defaults in (
        (made["class"], _DEFAULT_MODULES),
        (module.get("catalog_class"), {"PPOCatalog"}),
    ):
        name = pickled.short_name(part)
        if part is not None and not (pickled.is_rllibs(part) and name in defaults):
            raise Refusal(f"its model is built by {name}, not by RLlib's default classes.")
    return module


def _network(
    weights: dict[str, Any], optimizer: Any, model: dict[str, Any], space: spaces.Space
) -> tuple[dict[str, Parameter], dict[str, Any]]:
    trained = {name: value for name, value in weights.items() if not name.endswith(_CLIP)}
    layers = Renamer(pickled.to_parameters(trained, optimizer))
    # Ray 2.38 renamed post_fcnet to head_fcnet, and ignores the former name since.
    head = "head_fcnet" if "head_fcnet_hiddens" in model else "post_fcnet"
    settings = {
        "fcnet_activation": model.get("fcnet_activation", "tanh"),
        "head_fcnet_activation": model.get(f"{head}_activation", "relu"),
        "max_seq_len": model.get("max_seq_len", 20),
    }
    if f"pi.{_CLIP}" in weights:
        settings["log_std_clip_param"] = pickled.to_array(weights[f"pi.{_CLIP}"]).item()
    for ours, theirs in (("encoder", "(actor_)?encoder"), ("value_encoder", "critic_encoder")):
        network = rf"encoder\.{theirs}\.(tokenizer\.)?net\."
        layers.put_mlp(ours, layers.take(rf"{network}mlp\.\d+"))
        if convolutions := layers.take(rf"{network}0\.cnn\..*"):
            layers.put_convolutions(ours, convolutions)
            settings["conv_filters"] = conv_filters(model, space, convolutions)
            settings["conv_activation"] = model.get("conv_activation", "relu")
        for lstm in layers.take(rf"encoder\.{theirs}\.lstm"):
            layers.put(f"{ours}.lstm", lstm)
    for ours, theirs in (("policy_head", "pi"), ("value_head", "vf")):
        *hidden, output = layers.take(rf"{theirs}\.net\.mlp\.\d+")
        layers.put_mlp(ours, hidden)
        layers.put(f"{ours}.output", output)
    for log_std in layers.take("pi"):
        layers.put("policy_head", log_std)
    return layers.finish(), settings


class _Pipeline:
    """The connectors between the environment and the modules."""

    def __init__(self, path: Path) -> None:
        self._path = path
        arguments, keywords = pickled.load(path / CONSTRUCTOR)["ctor_args_and_kwargs"]
        self._input_space = arguments[0]
        # Early versions give each connector a directory; later ones only those with a state.
        classes = [pickled.load(file)["class"] for file in path.glob(f"*/{CONSTRUCTOR}")]
        for connector, *_, settings in keywords.get("connectors", ()):
            classes.append(connector)
            if settings.get("keys_to_remove"):
                raise Refusal("its FlattenObservations connector has keys_to_remove.")
        self._names = set(map(pickled.short_name, classes))
        for connector in classes:
            name = pickled.short_name(connector)
            if not pickled.is_rllibs(connector) or name not in _KNOWN_CONNECTORS:
                raise Refusal(f"its observations pass through the connector {name}.")
        self.multi_agent = "AgentToModuleMapping" in self._names

    def raw_space(self, policy: str, seen: spaces.Space) -> spaces.Space:
        """The environment's observation space, of which the module has `seen` a flat form."""
        if not self.multi_agent:
            return pickled.to_space(self._input_space, sort=True)
        if not self._names & {"FlattenObservations", "MeanStdFilter"}:
            return seen
        by_agent = pickled.attributes(self._input_space)["spaces"]
        agents = [policy] if policy in by_agent else by_agent
        candidates = [pickled.to_space(by_agent[agent], sort=True) for agent in agents]
        fitting = [space for space in candidates if spaces.flatdim(space) == spaces.flatdim(seen)]
        if not fitting or any(space != fitting[0] for space in fitting):
            raise Refusal(f'only its policy_mapping_fn knows which agents use "{policy}".')
        return fitting[0]

    def filter(self, policy: str) -> Filter | None:
        if "MeanStdFilter" not in self._names:
            return None
        by_agent = pickled.load(self._path / "MeanStdFilter" / "state.pkl")
        agent = policy if self.multi_agent else None
        if agent not in by_agent:
            raise Refusal("its MeanStdFilter has statistics for each agent, not for each policy.")
        return pickled.to_filter(by_agent[agent])


def _latest(stats: dict[str, Any], *keys: str) -> float | None:
    for stat in (stats[key] for key in keys if key in stats):
        if "lifetime_sum" in stat:
            return float(stat["lifetime_sum"])
        history = stat.get("_hist") or [None]
        for values in (stat.get("values"), stat.get("latest_merged"), history[-1]):
            values = values.items if isinstance(values, Stub) else values  # A deque.
            if isinstance(values, list) and values and values[-1] == values[-1]:
                return float(values[-1])
    return None
