"""A server's status in words, for the live view, the plain log and `bridge-server status`."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from bridge_client.errors import listed
from bridge_server.plain_text import one_line

IDLE_S = 5.0
_WHOLE = 1000  # No name or error in a status is longer.
_BLOCKS = "▁▂▃▄▅▆▇█"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def duration(seconds: float | None) -> str:
    minutes, rest = divmod(int(seconds or 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def progress(status: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        ("iteration", f"{status.get('iteration', 0):,}"),
        ("steps", f"{status.get('env_steps', 0):,}"),
        ("episodes", f"{status.get('episodes', 0):,}"),
        ("elo", f"{status['elo']:,.0f}")
        if "elo" in status
        else ("mean return", figure(status.get("episode_return_mean"))),
        ("steps/s", rate(status.get("steps_per_s") or 0)),
        ("clients", f"{status.get('clients', 0):,}"),
        ("time", duration(status.get("elapsed_s"))),
    ]


def progress_line(status: Mapping[str, Any]) -> str:
    return "  ".join(f"{name} {value}" for name, value in progress(status))


def details(status: Mapping[str, Any], most_stats: float = 8) -> list[str]:
    """Figures that only some runs have."""
    lines = []
    evaluation = status.get("evaluation") or {}
    if evaluation.get("episode_return_mean") is not None:
        when = f", after iteration {evaluation['iteration']:,}" if "iteration" in evaluation else ""
        lines.append(f"evaluation: mean return {figure(evaluation['episode_return_mean'])}{when}")
    if status.get("rated_games"):
        rates = "won {win_rate:.0%}, drew {draw_rate:.0%}, lost {loss_rate:.0%}".format_map(status)
        lines.append(f"against past selves: {rates}")
    returns = {name: own["return_mean"] for name, own in (status.get("policies") or {}).items()}
    if len(returns) > 1:
        lines.append(f"mean returns: {_pairs(returns, most_stats)}")
    if status.get("stats"):
        lines.append(f"stats: {_pairs(status['stats'], most_stats)}")
    if dropped := (status.get("steps") or {}).get("dropped"):
        reasons = (f"{steps:,} ({reason})" for reason, steps in dropped.items())
        lines.append(one_line(f"dropped steps: {', '.join(reasons)}"))
    return lines + _lateness(status)


def accounts(status: Mapping[str, Any]) -> list[str]:
    """Where the steps and the time went."""
    lines = []
    steps, seconds = status.get("steps") or {}, status.get("time_s") or {}
    if steps.get("received"):
        fates = {fate: steps[fate] for fate in ("trained", "queued", "evaluation")}
        fates["opponent"] = steps.get("opponent", 0)
        fates["dropped"] = sum(steps["dropped"].values())
        parts = (f"{number:,} {fate}" for fate, number in fates.items() if number)
        lines.append(f"{count(steps['received'], 'step')} received: {', '.join(parts)}")
    if total := sum(seconds.values()):
        shares = (f"{part} {spent / total:.0%}" for part, spent in seconds.items())
        lines.append(f"time spent: {', '.join(shares)}")
    return lines


def report(status: Mapping[str, Any], leave_out: str = "") -> list[str]:
    """All of the above, as indented lines."""
    lines = [f"{name:12} {value}" for name, value in progress(status) if name != leave_out]
    return [f"  {line}" for line in [*lines, *details(status, math.inf), *accounts(status)]]


def final_report(status: Mapping[str, Any]) -> list[str]:
    """For a run that is over, so its rate is that of the whole run."""
    mean = status["env_steps"] / status["elapsed_s"] if status["elapsed_s"] else 0.0
    return report({**status, "steps_per_s": mean}, leave_out="clients")


def _lateness(figures: Mapping[str, Any]) -> list[str]:
    parts = []
    if misses := figures.get("deadline_misses"):
        parts.append(count(misses, "missed deadline"))
    if lag := figures.get("policy_lag"):
        parts.append(f"policy lag {lag:,}")
    return parts


def runner(about: Mapping[str, Any]) -> str:
    if about["address"] is None:
        return f"runner {about['index']}: starting"
    restarts = f", {count(about['restarts'], 'restart')}" if about["restarts"] else ""
    clients = count(about["clients"], "client")
    return one_line(f"runner {about['index']} at {about['address']}: {clients}{restarts}")


def simulator(about: Mapping[str, Any]) -> str:
    parts = [count(about["steps"], "step"), count(about["open_episodes"], "open episode")]
    parts += [f"{rate(about['steps_per_s'])} steps/s", f"{figure(about['latency_ms'])} ms"]
    if about["inference_mode"] == "local":
        parts.append("local inference")
    parts += _lateness(about)
    if about["idle_s"] >= IDLE_S:
        parts.append(f"silent for {about['idle_s']:,.0f} s")
    if about["last_error"]:
        parts.append(f"last error: {one_line(about['last_error'], _WHOLE)}")
        if when := about.get("last_error_at"):  # A server of 0.1 does not say.
            parts[-1] += f" (at {_clock_time(when)})"
    return f"{one_line(about['name'], _WHOLE)}: {', '.join(parts)}"


def departure(about: Mapping[str, Any]) -> str:
    times = f", {about['times']:,} times in all" if about["times"] > 1 else ""
    when = f"{about['event']} at {_clock_time(about['at'])}{times}"
    return f"{one_line(about['name'], _WHOLE)}: {when}. {one_line(about['reason'], _WHOLE)}"


def _clock_time(unix_time: float) -> str:
    then = time.localtime(unix_time)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%F %H:%M:%S", then)


def sparkline(values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    steps = len(_BLOCKS) - 1
    return "".join(_BLOCKS[round((value - low) / (high - low or 1) * steps)] for value in values)


def _pairs(figures: Mapping[str, float | None], most: float) -> str:
    pairs = [f"{one_line(name, _WHOLE)} {figure(value)}" for name, value in figures.items()]
    return listed(pairs, int(min(most, len(pairs))))
