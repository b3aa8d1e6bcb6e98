"""The bridge-client command."""

import argparse
import importlib
import json
import logging
import math
import sys
from collections.abc import Sequence
from typing import Any

from bridge_client.adapters.arguments import key_value, number, whole_number
from bridge_client.adapters.play import Play
from bridge_client.allocator import keep_freed_memory
from bridge_client.checking.report import Report
from bridge_client.client import DEFAULT_TIMEOUT_S, INFERENCE_MODES
from bridge_client.errors import BridgeError

# Each has add_arguments(parser) and run(arguments, play), and imports without its simulator.
_ADAPTERS = {
    "gym": ("bridge_client.adapters.gym", "play a Gymnasium, Gym or vector environment"),
    "pettingzoo": ("bridge_client.adapters.gym", "play a PettingZoo or RLlib environment"),
    "gazebo": ("bridge_client.adapters.gazebo.command", "play the task in a Gazebo world"),
    "mujoco": ("bridge_client.adapters.mujoco.command", "play a task on a robot in MuJoCo"),
    "godot": ("bridge_client.adapters.godot.command", "play a game that has Godot RL Agents"),
    "fmu": ("bridge_client.adapters.fmu.command", "play a task on a Functional Mock-up Unit"),
    "ros": ("bridge_client.adapters.ros.command", "play a task on a live ROS 2 system"),
}
# These mean nothing without a server.
_SERVER_FLAGS = ("address", "inference_mode", "action_deadline", "fallback_action")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = _parser(argv[0] if argv else "")
    arguments = parser.parse_args(argv)
    if conflict := _find_conflict(arguments):
        parser.error(conflict)
    logging.basicConfig(format="%(message)s")
    keep_freed_memory()  # Only here: a user's own process is not ours to tune.
    play = Play(
        arguments.address,
        arguments.episodes,
        arguments.seed,
        not arguments.no_train,
        arguments.timeout,
        arguments.tls_ca,
        arguments.tls_cert,
        arguments.tls_key,
        inference_mode=arguments.inference_mode or "remote",
        action_deadline_s=arguments.action_deadline,
        fallback_action=arguments.fallback_action,
        policy=arguments.policy,
        sample=arguments.sample,
        check=arguments.check,
        options=dict(arguments.option),
        video=arguments.video,
        video_every=arguments.video_every or 1,
    )
    status = 0
    try:
        summary = arguments.run(arguments, play)
    except BridgeError as error:
        print(f"bridge-client: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        status = 130
        if not play.clients:
            return status
        summary = play.clients[-1].summary()
    if arguments.check:
        report = Report.from_summary(summary)
        print(json.dumps(summary) if arguments.json else report)
        return status or int(not report.ok)
    print(json.dumps(summary) if arguments.json else _describe(summary))
    return status


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bridge-client", description="Connect a simulator to bridge-server."
    )
    commands = parser.add_subparsers(required=True, metavar="SIMULATOR")
    for name, (module, summary) in _ADAPTERS.items():
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            adapter = importlib.import_module(module)
            adapter.add_arguments(command)
            _add_shared_arguments(command)
            command.set_defaults(run=adapter.run, video=None, video_every=None)
    return parser


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--address", metavar="HOST:PORT", help="default: BRIDGE_ADDRESS, then 127.0.0.1:9900")
    add("--episodes", type=whole_number(1), metavar="N", help="stop after N episodes")
    add("--seed", type=whole_number(0), metavar="N", help="episode k gets the seed N + k")
    add(
        "--option",
        type=key_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an episode option; it replaces a policy file's, but not a server's; may be repeated",
    )
    add("--no-train", action="store_true", help="play greedily; nothing is trained on")
    add(
        "--inference-mode",
        choices=INFERENCE_MODES,
        help="where the policy runs: in the server (remote, the default) or here (local)",
    )
    add(
        "--action-deadline",
        type=number(float, lambda value: 0 < value < math.inf, "seconds above 0, as in 0.02;"),
        metavar="S",
        help="for real time: apply a fallback when an action takes longer than S seconds",
    )
    add(
        "--fallback-action",
        type=_json_value,
        metavar="JSON",
        help='default: the last action, for a second; with several agents, {"ROLE": action}',
    )
    # An adapter whose check only listens can hold what it hears against a policy.
    both = parser.get_default("checks_policy")
    alone = (parser if both else parser.add_mutually_exclusive_group()).add_argument
    alone("--policy", metavar="FILE", help="play greedily from an exported policy, with no server")
    alone("--check", action="store_true", help="examine the simulator for faults, with no server")
    add("--sample", action="store_true", help="with --policy: draw actions, as in training")
    add("--json", action="store_true", help="print the closing summary as JSON")
    add(
        "--timeout",
        type=number(float, lambda value: value >= 0, "seconds from 0, or inf;"),
        default=parser.get_default("timeout") or DEFAULT_TIMEOUT_S,
        metavar="S",
        help="seconds to wait for a server (default: %(default)g)",
    )
    add("--tls-ca", metavar="FILE", help="use TLS, and trust this certificate")
    add("--tls-cert", metavar="FILE", help="this client's certificate")
    add("--tls-key", metavar="FILE", help="its private key")


def _find_conflict(arguments: argparse.Namespace) -> str:
    if arguments.check or arguments.policy is not None:
        alone = "--check" if arguments.check else "--policy"
        for name in _SERVER_FLAGS:
            if getattr(arguments, name) is not None:
                return f"{alone} plays with no server, so it takes no --{name.replace('_', '-')}."
    if arguments.video_every is not None and arguments.video is None:
        return "--video-every chooses the episodes for --video. Add --video FILE."
    if arguments.sample and arguments.policy is None:
        return "--sample is for --policy FILE. A server draws actions under `serve --sample`."
    if arguments.fallback_action is not None and arguments.action_deadline is None:
        return "--fallback-action is applied when a deadline is missed. Add --action-deadline S."
    return ""


def _json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError(
            f"expected JSON, as in 0 or '[0.0, 1.5]'; got {text!r}"
        ) from None


def _describe(summary: dict[str, Any]) -> str:
    parts = [f"{summary['episodes']:,} episodes", f"{summary['steps']:,} steps"]
    if summary["return_mean"] is not None:
        parts.append(f"mean return {summary['return_mean']:.2f}")
    if "deadline_misses" in summary:
        parts.append(f"{summary['deadline_misses']:,} missed deadlines")
    parts += [f"{name} {mean:.3g}" for name, mean in summary["stats"].items()]
    return ", ".join([*parts, f"{summary['steps_per_s']:,.0f} steps/s"])
