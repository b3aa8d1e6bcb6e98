"""A policy whose outputs show what it was fed, in the format of docs/export.md."""

import base64
import json

from bridge_server.conformance.plays import LOCAL

# The action is plays.local_action(VERSION, t). The sample is (state, normal noise, Gumbel noise).
_MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
policy (float[rows, 5] observation, float[rows, 1] state, bool[rows, 3] mask,
        float[rows, 1] normal_noise, float[rows, 1] gumbel_noise)
    => (int64[rows] action, float[rows, 1] next_state, float[rows, 3] sample,
        float[rows] log_probability)
<bool[1, 3] mask = {1, 1, 1}, float[1, 1] normal_noise = {0}, float[1, 1] gumbel_noise = {0},
 float version = {VERSION}, float increment = {1}, int64 one = {1}, int64 three = {3}>
{
    t = Gather <axis = 1> (observation, one)
    total = Add (t, version)
    log_probability = Neg (total)
    whole = Cast <to = 7> (total)
    index = Mod (whole, three)
    action = Add (index, one)
    next_state = Add (state, increment)
    shape = Shape (state)
    normal = Expand (normal_noise, shape)
    gumbel = Expand (gumbel_noise, shape)
    sample = Concat <axis = 1> (state, normal, gumbel)
}
"""
_SIZES = {"state_size": 1, "normal_noise_size": 1, "gumbel_noise_size": 1, "sample_size": 3}
_POLICIES = {
    "policies": {"default_policy": {"prefix": "", **_SIZES}},
    "roles": {"default": {"policy": "default_policy", "agents": {}}},
    "agents": {},
}


def build(version: int) -> bytes:
    import onnx.parser  # Only these scenarios need it.

    model = onnx.parser.parse_model(_MODEL.replace("VERSION", str(version)))
    del model.graph.value_info[:]  # The parser lists the defaults' shapes there.
    hello = LOCAL.declaration.to_hello().SerializeToString()
    metadata = {
        "bridge.format": "1",
        "bridge.hello": base64.b64encode(hello).decode(),
        "bridge.policies": json.dumps(_POLICIES),
    }
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()
