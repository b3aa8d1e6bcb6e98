"""Measures the bridge and its peers in turns: python -m benchmarks [ROW ...]

docs/performance.md has the method. Run it on an idle machine, from the repository's root.
"""

import argparse
import importlib.metadata
import os
import platform
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import meter, processes, report
from benchmarks.rows import REAL_TIME, REAL_TIME_TRIALS, ROWS, TRIALS
from benchmarks.transport import CPP
from bridge_client.adapters.arguments import whole_number
from bridge_client.loading import load_callable

_PACKAGES = ("ray", "torch", "grpcio", "stable-baselines3", "sbx-rl", "msgpack-numpy")
_LONGEST_SAMPLING_S = 120.0
_QUICK = {"repeats": 1, "seeds": 1, "window": 1.0}


def main() -> int:
    arguments = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = report.load(arguments.out) if arguments.out.exists() else report.empty()
    needs = {name: _needs(name, arguments) for name in arguments.rows}
    setting = {"machine": _machine(), "window_s": arguments.window}
    found: dict[str, list[dict[str, float]]] = {name: [] for name in TRIALS}
    failed: set[str] = set()
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as scratch:
        processes.prepare(Path(scratch))
        for number in range(max(max(own.values()) for own in needs.values())):
            # Each round runs in the other direction, so that a drift meets both sides.
            for trial in list(TRIALS)[:: -1 if number % 2 else 1]:
                rows = [name for name, own in needs.items() if own.get(trial, 0) > number]
                if not rows or trial in failed:
                    continue
                if figures := _run(trial, number, rows, Path(scratch), arguments):
                    found[trial].append(figures)
                else:
                    failed.add(trial)
                for name in rows:
                    trials = {own: found[own][:count] for own, count in needs[name].items()}
                    results["rows"][name] = {**setting, "trials": trials}
                report.save(results, arguments.out)
    shown = results | {"rows": {name: results["rows"][name] for name in arguments.rows}}
    text, held = report.tables(shown)
    print(f"\n{text}\n\nThe figures are in {arguments.out}.")
    return 0 if held and not failed else 1


def _needs(row: str, arguments: argparse.Namespace) -> dict[str, int]:
    """How many rounds of each trial a row takes."""
    if row == REAL_TIME:
        return dict.fromkeys(REAL_TIME_TRIALS, 1)
    rounds = arguments.seeds if ROWS[row].seeded else arguments.repeats
    return dict.fromkeys(ROWS[row].trials, rounds)


def _run(
    name: str, number: int, rows: list[str], scratch: Path, arguments: argparse.Namespace
) -> dict[str, float] | None:
    trial, started = TRIALS[name], time.monotonic()
    folder = scratch / f"{name}-{number}"
    folder.mkdir()
    log, function = folder / "log", f"benchmarks.{trial.function}"
    log.touch()
    os.environ[meter.FOLDER] = str(folder)
    try:
        if trial.learns:
            seconds = 0.0 if rows == ["start"] else arguments.give_up
            figures = load_callable(function)(folder, number, seconds, **trial.options)
        else:
            with processes.forked(function, log, arguments.window, **trial.options) as result:
                if not result.poll(_LONGEST_SAMPLING_S + 4 * arguments.window):
                    raise processes.Failed("It did not finish.")
                figures = result.recv()
    except (processes.Failed, EOFError) as error:
        print(f"{name} failed. {error}\n{log.read_text()[-4000:]}", file=sys.stderr)
        return None
    shown = ", ".join(f"{figure} {value:,.6g}" for figure, value in figures.items())
    print(f"Round {number + 1}, {name} ({time.monotonic() - started:.0f} s): {shown}", flush=True)
    return figures


def _machine() -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0))
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"cores": cores, "python": platform.python_version(), **versions}


def _arguments() -> argparse.Namespace:
    names = [*ROWS, REAL_TIME]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(names)}")
    add("--quick", action="store_true", help="for tuning: one round, with windows of a second")
    add("--repeats", type=whole_number(1), default=3, metavar="N", help="rounds (default: 3)")
    add("--seeds", type=whole_number(1), default=5, metavar="N", help="for presets (default: 5)")
    add("--window", type=_seconds, default=2.0, metavar="S", help="of sampling (default: 2)")
    add("--give-up", type=_seconds, default=60.0, metavar="S", help="on learning (default: 60)")
    add("--out", type=Path, default=report.RESULTS, metavar="FILE", help="default: %(default)s")
    if parser.parse_args().quick:
        parser.set_defaults(**_QUICK, out=report.RESULTS.with_stem("bench-quick"))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in names]:
        parser.error(f'"{unknown[0]}" is none of {", ".join(names)}')
    arguments.rows = arguments.rows or names
    if "cpp" in arguments.rows and not (CPP / "echo-load").exists():
        parser.error('the row "cpp" needs the C++ programs. Build them with: make cpp')
    try:
        _machine()
    except importlib.metadata.PackageNotFoundError as error:
        parser.error(f'{error.name} is missing. Install it with: pip install -e ".[bench]"')
    return arguments


def _seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f'expected seconds above 0, got "{text}"')
    return float(text)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
