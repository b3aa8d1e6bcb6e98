"""Writes the descriptor set and type stubs that bridge_client.wire.messages loads.

python proto/generate.py [FOLDER]
"""

import os
import re
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).parent
WIRE = PROTO.parent / "bridge_client" / "wire"


def generate(folder: Path) -> None:
    sources = sorted(PROTO.rglob("*.proto"))
    plugin = Path(sys.executable).with_name("protoc-gen-mypy")
    with tempfile.TemporaryDirectory() as scratch:
        # One file that holds all the messages gives one stub for the one module.
        header = 'syntax = "proto3";\npackage rllib_bridge.v1;\n'
        bodies = [_without_comments(s.read_text().split("rllib_bridge.v1;")[1]) for s in sources]
        Path(scratch, "messages.proto").write_text(header + "".join(bodies))
        _protoc(f"-I{PROTO}", f"--descriptor_set_out={folder / 'messages.binpb'}", *sources)
        _protoc(
            f"-I{scratch}",
            f"--plugin=protoc-gen-mypy={plugin}",
            f"--mypy_out=quiet:{scratch}",
            "messages.proto",
        )
        stub = Path(scratch, "messages_pb2.pyi").read_text()
    stub = re.sub(r" +# noqa: \w+", "", stub)
    (folder / "messages.pyi").write_text(f"# ruff: noqa\n# fmt: off\n{stub}")


def _without_comments(source: str) -> str:
    return "\n".join(line.partition("//")[0] for line in source.splitlines())


def _protoc(*arguments: str | os.PathLike[str]) -> None:
    if protoc.main(["protoc", *map(str, arguments)]):
        sys.exit("protoc failed")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else WIRE)
