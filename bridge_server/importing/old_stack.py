"""Checkpoints of RLlib's old API stack: Policy and ModelV2."""

from pathlib import Path
from typing import Any

from gymnasium import spaces

from bridge_client.wire.declaration import Role
from bridge_client.wire.spaces import walk
from bridge_server.importing import pickled
from bridge_server.importing.layers import Renamer, conv_filters
from bridge_server.importing.saved import Filter, Parameter, Refusal, SavedPolicy, SavedRun
from bridge_server.policy.policy_map import SOLE_POLICY

_UNMATCHED = (
    "custom_model",
    "custom_action_dist",
    "custom_preprocessor",
    "use_attention",
    "no_final_linear",
    "lstm_use_prev_action",
    "lstm_use_prev_reward",
)
_PLAIN_CONNECTORS = {
    "ClipRewardAgentConnector",
    "ObsPreprocessorConnector",
    "StateBufferConnector",
    "ViewRequirementAgentConnector",
}
# RLlib takes any Box of these shapes for an Atari screen or memory, and rescales it.
_ATARI_SHAPES = {(210, 160, 3), (128,)}


def read_old_stack(source: Path, state: dict[str, Any]) -> SavedRun:
    config = pickled.attributes(state["config"])
    if config.get("framework_str") != "torch":
        raise Refusal("it was trained with TensorFlow, and only torch models can be imported.")
    directories = sorted(path for path in (source / "policies").iterdir() if path.is_dir())
    policies = {path.name: _policy(pickled.load(path / "policy_state.pkl")) for path in directories}
    return SavedRun(
        config=config,
        policies=policies,
        multi_agent=list(policies) != [SOLE_POLICY]
        or not pickled.is_rllibs(config["policy_mapping_fn"]),
        iteration=int(state.get("training_iteration", 0)),
        env_steps=int(state.get("counters", {}).get("num_env_steps_sampled", 0)),
        episodes=None,
    )


def _policy(state: dict[str, Any]) -> SavedPolicy:
    spec = state["policy_spec"]
    if spec["policy_class"] != "PPOTorchPolicy":
        name = pickled.short_name(spec["policy_class"])
        raise Refusal(f"it has a policy of the class {name}, not RLlib's PPOTorchPolicy.")
    model = spec["config"]["model"]
    for key in _UNMATCHED:
        if model.get(key):
            raise Refusal(f"it sets model.{key}, and our default networks have nothing like it.")
    seen = spec["observation_space"]
    role = Role(
        pickled.to_space(seen.get("original_space", seen)["space"], sort=False),
        pickled.to_space(spec["action_space"]["space"], sort=True),
    )
    for _, leaf in walk(role.observation_space):
        if leaf.shape in _ATARI_SHAPES:
            raise Refusal(f"RLlib's Atari preprocessor rescaled its observations of {leaf.shape}.")
    # A model for complex observations lists each of its branches under two names.
    weights = {n: w for n, w in state["weights"].items() if not n.startswith("flatten_0.")}
    theirs = pickled.to_parameters(weights, next(iter(state.get("_optimizer_variables", ())), None))
    parameters, settings = _network(Renamer(theirs), model, role.observation_space)
    return SavedPolicy(role, parameters, settings, _filter(state), state.get("current_kl_coeff"))


def _network(
    layers: Renamer, model: dict[str, Any], space: spaces.Space
) -> tuple[dict[str, Parameter], dict[str, Any]]:
    activation = model["fcnet_activation" if model["fcnet_hiddens"] else "post_fcnet_activation"]
    settings = {"fcnet_activation": activation, "max_seq_len": model["max_seq_len"]}
    lstm = layers.take("lstm")
    value_layers = layers.take(r"_value_branch_separate\..*")
    value_head = layers.take(r"_value_branch\..*|value_layer\..*")
    if lstm:  # It feeds both heads, and the network below it keeps a value branch unused.
        layers.put("encoder.lstm", lstm[0])
        value_layers = []
    if layers.has("post_fc_stack."):
        is_one_vector = len(list(walk(space))) <= 1 and layers.has("flatten.0.")
        if not is_one_vector or model["post_fcnet_hiddens"]:
            raise Refusal(
                "its model (ComplexInputNetwork) has layers for each part of the observation, "
                "and ours joins the parts first."
            )
        layers.put_mlp("encoder", layers.take(r"flatten\.0\._hidden_layers\..*"))
        layers.take(r"(flatten\.0|post_fc_stack)\._value_branch.*")  # Never used.
    elif convolutions := layers.take(r"_convs\..*"):
        layers.put_convolutions("encoder", convolutions)
        if value_layers:
            value_head = [value_layers.pop()]
            layers.put_convolutions("value_encoder", value_layers)
        filters = conv_filters(model, space, convolutions)
        filters[-1] = [*filters[-1][:3], "valid"]
        settings |= {"conv_filters": filters, "conv_activation": model["conv_activation"]}
        if lstm:  # The old stack flattens channels first, and ours last.
            channels = len(convolutions[-1]["bias"].value)
            lstm[0]["weight_ih_l0"].rearrange(
                lambda w: w.reshape(len(w), channels, -1).swapaxes(1, 2).reshape(len(w), -1)
            )
    else:
        layers.put_mlp("encoder", layers.take(r"_hidden_layers\..*"))
        layers.put_mlp("value_encoder", value_layers)
    policy_head = layers.take(r"_logits(_branch)?\..*|logits_layer\..*")
    for name, (output,) in (("policy_head", policy_head), ("value_head", value_head)):
        # A CNN's heads are convolutions of one pixel.
        output["weight"].rearrange(lambda w: w.reshape(len(w), -1))
        layers.put(f"{name}.output", output)
    for log_std in layers.take("_append_free_log_std"):
        layers.put("policy_head", log_std)
    return layers.finish(), settings


def _filter(state: dict[str, Any]) -> Filter | None:
    found = None
    _, connectors = state.get("connector_configs", {}).get("agent", ("", []))
    for name, settings in connectors:
        if name.endswith("MeanStdObservationFilterAgentConnector"):
            found = pickled.to_filter(settings)
        elif name not in _PLAIN_CONNECTORS:
            raise Refusal(f"its observations pass through the connector {name}.")
    kind = state["policy_spec"]["config"].get("observation_filter", "NoFilter")
    if found is None and kind != "NoFilter":
        raise Refusal(f"the state of its observation_filter {pickled.short_name(kind)} is missing.")
    return found
