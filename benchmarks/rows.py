"""What is measured, and the target for each ratio."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.transport import CPP


@dataclass(frozen=True)
class Trial:
    label: str
    # In benchmarks/, as "module:function". It returns figures by name.
    function: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def learns(self) -> bool:
        return self.function.startswith("learning:")


class Peer(NamedTuple):
    trial: str
    # The bound on our figure over theirs.
    target: float
    # Its figure, if that has another name than ours.
    figure: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Row:
    title: str
    ours: str
    figure: str
    peers: tuple[Peer, ...]
    # Whether it takes as many rounds as there are seeds.
    seeded: bool = False

    @property
    def trials(self) -> list[str]:
        return list(dict.fromkeys([self.ours, *(peer.trial for peer in self.peers)]))


# For each figure: its unit, and whether more is better.
UNITS = {
    "rate": ("steps a second", True),
    "after": ("steps a second", True),
    "p50_us": ("µs", False),
    "seconds": ("s", False),
    "first_action_s": ("s", False),
    "step_ms": ("ms", False),
}
MOST_PORT_S = 1.0
MOST_MISSED = 0.01
# Steps in a batch. One env gets a smaller one, or a single batch would outlast the window.
_BATCH, _SMALL_BATCH = 2048, 512


def _client(*words: str, batch: int = _BATCH) -> Trial:
    command = ["bridge-client", "gym", *words]
    return Trial("The bridge", "sampling:our_rate", {"command": command, "batch": batch})


def _rllib(envs: int, batch: int = _BATCH, **more: Any) -> Trial:
    return Trial("RLlib in-process", "peers:rllib_rate", {"envs": envs, "batch": batch, **more})


def _ours(algo: str, task: str, envs: int) -> Trial:
    return Trial("The bridge", "learning:ours", {"algo": algo, "task": task, "envs": envs})


def _learner(label: str, peer: str, **options: Any) -> Trial:
    return Trial(label, "learning:in_process", {"peer": peer, **options})


TRIALS = {
    "ours-1": _client("CartPole-v1", batch=_SMALL_BATCH),
    "rllib-1": _rllib(1, _SMALL_BATCH),
    "unary": Trial("One unary call a step", "peers:unary_rate", {"batch": _SMALL_BATCH}),
    "ours-64": _client("CartPole-v1", "--num-envs", "64"),
    "rllib-64": _rllib(64),
    "rllink": Trial("RLlink", "peers:rllink_rate"),
    "ours-local": _client("CartPole-v1", "--inference-mode", "local"),
    "ours-cpp": Trial(
        "The bridge",
        "sampling:our_rate",
        {"command": [str(CPP / "cartpole"), "--clients", "64"], "batch": _BATCH, "clients": 64},
    ),
    "echo-64": Trial("Bare grpc.aio echo", "transport:echo_rate", {"streams": 64}),
    "ours-trip": Trial("The bridge", "sampling:our_round_trip", {"batch": _BATCH}),
    "echo-trip": Trial("Bare grpc.aio echo", "transport:echo_round_trip"),
    "ours-camera": _client("benchmarks.simulators:Camera", "--num-envs", "16", batch=_SMALL_BATCH),
    "rllib-camera": _rllib(16, _SMALL_BATCH, camera=True),
    "straggler": Trial("With one at 200 ms", "sampling:straggler"),
    "rllib-same": _learner("RLlib in-process", "rllib", envs=16, published=False),
    "ours-450": _ours("PPO", "CartPole-v1", 16),
    "sb3-450": _learner("Stable-Baselines3", "ppo", package="stable_baselines3"),
    "sbx-450": _learner("SBX", "ppo", package="sbx"),
    "rllib-450": _learner("RLlib in-process", "rllib", envs=16, published=True),
    "rllink-450": Trial("RLlink", "learning:rllink"),
    "ours-sac": _ours("SAC", "Pendulum-v1", 1),
    "sbx-sac": _learner("SBX", "sac", package="sbx"),
    "ours-ppo-step": Trial("The bridge", "updates:our_ppo"),
    "plain-ppo-step": Trial("A plain torch loop", "updates:plain_ppo"),
    "ours-sac-step": Trial("The bridge", "updates:our_sac"),
    "plain-sac-step": Trial("A plain torch loop", "updates:plain_sac"),
    "overlap": Trial("With updates", "sampling:overlap"),
    "real-time-remote": Trial("Server-side", "learning:real_time", {"mode": "remote"}),
    "real-time-local": Trial("Local", "learning:real_time", {"mode": "local"}),
}
ROWS = {
    "one-env": Row("Sampling, 1 env", "ours-1", "rate", (Peer("rllib-1", 1.5), Peer("unary", 3.5))),
    "64-envs": Row(
        "Sampling, 64 envs on one connection",
        "ours-64",
        "rate",
        (Peer("rllib-64", 2), Peer("rllink", 8)),
    ),
    "local": Row("Sampling, 1 env, local inference", "ours-local", "rate", (Peer("rllink", 5),)),
    "cpp": Row("Sampling, 64 C++ clients", "ours-cpp", "rate", (Peer("echo-64", 0.6),)),
    "round-trip": Row("Action round trip p50", "ours-trip", "p50_us", (Peer("echo-trip", 1.5),)),
    "camera": Row("84x84x4 uint8, 16 envs", "ours-camera", "rate", (Peer("rllib-camera", 1),)),
    "straggler": Row(
        "Seven simulators beside a slow one",
        "straggler",
        "after",
        (Peer("straggler", 0.9, "before", "All at 2 ms"),),
    ),
    "same-settings": Row(
        "Time to 450, the same settings", "ours-450", "seconds", (Peer("rllib-same", 0.85),)
    ),
    "presets": Row(
        "Time to 450, each side's own settings",
        "ours-450",
        "seconds",
        (
            Peer("sb3-450", 0.27),
            Peer("sbx-450", 0.35),
            Peer("rllib-450", 0.5),
            Peer("rllink-450", 0.25),
        ),
        seeded=True,
    ),
    "sac": Row("SAC's time to -250 on Pendulum", "ours-sac", "seconds", (Peer("sbx-sac", 0.5),)),
    "ppo-step": Row("A PPO minibatch", "ours-ppo-step", "step_ms", (Peer("plain-ppo-step", 1.1),)),
    "sac-step": Row("A SAC update", "ours-sac-step", "step_ms", (Peer("plain-sac-step", 1.1),)),
    "overlap": Row(
        "A simulator of 20 ms under CrossQ",
        "overlap",
        "after",
        (Peer("overlap", 0.9, "before", "With no learner"),),
    ),
    "start": Row("Start to first action", "ours-450", "first_action_s", (Peer("rllink-450", 1),)),
}
# It has no peer and one round, and gets a table of its own.
REAL_TIME = "real-time"
REAL_TIME_TRIALS = ["real-time-remote", "real-time-local"]
