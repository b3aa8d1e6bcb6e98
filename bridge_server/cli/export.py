"""`bridge-server export`."""

import argparse
from pathlib import Path

from bridge_client.errors import BridgeError
from bridge_server.cli import flags
from bridge_server.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_checkpoint(parser)
    flags.add_output(parser, "FILE", "such as policy.onnx")
    flags.add_set(
        parser, "an episode option for the file, in place of the run's: options.KEY=VALUE"
    )


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.run.terminal import Terminal

    if arguments.output.is_dir():
        example = arguments.output / "policy.onnx"
        raise ConfigError(f"-o: expected a file, such as {example}, and got a directory.")
    options = flags.episode_options(arguments)
    with Terminal() as terminal:
        from bridge_server.rllib.export.exporter import export_checkpoint

        onnx = export_checkpoint(arguments.checkpoint, arguments.algo, options)
        _write(arguments.output, onnx)
        terminal.say(f"Wrote {arguments.output} ({len(onnx):,} bytes)")
    return 0


def _write(path: Path, content: bytes) -> None:
    """A simulator may open the file at any time, and a full disk must leave the former one."""
    from bridge_server.checkpoints.disk import made_directory, write_whole

    target = path.resolve()
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must stay what it is.
            path.write_bytes(content)
            return
        with made_directory(target.parent):
            write_whole(target, lambda draft: draft.write_bytes(content))
    except OSError as error:
        raise BridgeError(f"Cannot write {path}: {error.strerror}.") from None
