"""Tell a missing extra from a bug, before anything imports it."""

from importlib.util import find_spec

from bridge_client.errors import BridgeError

# Import names. Looking one up does not import it.
SERVER = (
    "ray",
    "torch",
    "charset_normalizer",
    "grpc_health",
    "grpc_reflection",
    "matplotlib",
    "onnx",
    "PIL",
    "prometheus_client",
    "pyarrow",
    "pydantic",
    "rich",
    "ruamel",
    "safetensors",
    "tensorboardX",
)


def require_server_extra() -> None:
    missing = [name for name in SERVER if find_spec(name) is None]
    if missing:
        raise BridgeError(
            f"This command needs the server extra, rllib-bridge[server] "
            f"(missing: {', '.join(missing)}). "
            'In a clone of the project, run: pip install ".[server]"'
        )
