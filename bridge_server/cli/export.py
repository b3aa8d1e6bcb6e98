"""`bridge-server export`."""

import argparse
import contextlib
import os
from pathlib import Path

from bridge_client.errors import BridgeError
from bridge_server.cli import flags
from bridge_server.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", metavar="CHECKPOINT", type=Path, help="such as RUN_DIR/checkpoints/best"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, required=True, help="such as policy.onnx"
    )
    flags.add_flag(parser, flags.OWN_CLASSES)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.run.terminal import Terminal

    if not arguments.checkpoint.exists():
        raise ConfigError(f"There is no checkpoint at {arguments.checkpoint}.")
    if arguments.output.is_dir():
        example = arguments.output / "policy.onnx"
        raise ConfigError(f"-o: expected a file, such as {example}, and got a directory.")
    with Terminal() as terminal:
        from bridge_server.rllib.export.exporter import export_checkpoint

        onnx = export_checkpoint(arguments.checkpoint, arguments.algo)
        _write_whole(arguments.output, onnx)
        terminal.say(f"Wrote {arguments.output} ({len(onnx):,} bytes)")
    return 0


def _write_whole(path: Path, content: bytes) -> None:
    """A simulator may open the file at any time, and a full disk must leave the former one."""
    from bridge_server.checkpoints.disk import made_directory, write_file

    target = path.resolve()
    draft = target.with_name(f".{os.getpid()}.onnx.partial")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must stay what it is.
            path.write_bytes(content)
            return
        with made_directory(target.parent):
            write_file(draft, content)
            draft.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise BridgeError(f"Cannot write {path}: {error.strerror}.") from None
