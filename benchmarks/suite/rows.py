"""What the suite trains, and what each run must reach."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

PEER = "Stable-Baselines3"


@dataclass(frozen=True)
class Row:
    algo: str
    task: str
    # The mean return to reach within `steps`. With None, the result is only reported.
    bar: float | None
    steps: int
    envs: int = 16
    # How many of the latest training episodes make the mean.
    window: int = 20
    seeds: int = 3
    # Whether a run ends at its bar. Otherwise it must also keep half of its gain to the end.
    stops: bool = False
    command: str = "gym"
    settings: Mapping[str, Any] = field(default_factory=dict)
    # What observations and rewards are multiplied by. Returns are reported in the task's own units.
    factor: float = 1.0
    # Whether the peer trains it, with its defaults, in its own process.
    peer: bool = False
    # Whether its best policy is recorded.
    teaches: bool = False
    # Whether it also learns from the recording of the best seed of the row that teaches its task.
    taught: bool = False

    @property
    def name(self) -> str:
        words = [self.algo, self.task.replace(":", "."), *self.settings]
        words += [f"x{self.factor:g}"] * (self.factor != 1) + [PEER] * self.peer
        words += ["taught"] * self.taught
        return "-".join(words)

    def baseline(self) -> "Row":
        """The row whose steps its own are measured against."""
        name = replace(self, factor=1.0, taught=False).name
        return next(row for row in ROWS if row.name == name)

    def needs(self) -> list["Row"]:
        """Its baseline, and then its teacher if it has one."""
        teachers = [row for row in ROWS if self.taught and row.teaches and row.task == self.task]
        return [self.baseline(), *teachers]


_MAIN = [
    Row("PPO", "CartPole-v1", 450, 100_000),
    Row("PPO", "Acrobot-v1", -100, 100_000),
    Row("PPO", "Pendulum-v1", -250, 100_000),
    Row("PPO", "LunarLander-v3", 200, 400_000),
    Row("PPO", "Hopper-v5", 2000, 400_000, teaches=True),
    Row("PPO", "HalfCheetah-v5", 1500, 600_000),
    Row("APPO", "LunarLander-v3", 200, 1_500_000, envs=64),
    Row("DQN", "CartPole-v1", 450, 80_000, envs=4),
    Row("DQN", "Acrobot-v1", -100, 80_000, envs=4),
    Row("SAC", "CartPole-v1", 450, 80_000, envs=4),
    Row("SAC", "Hopper-v5", 1000, 100_000, envs=4),
    Row("CrossQ", "Hopper-v5", 1800, 50_000, envs=1),
]
_OTHERS = [
    Row("SAC", "Pendulum-v1", -250, 20_000, envs=1, window=5),
    Row("CrossQ", "Pendulum-v1", -250, 3_500, envs=1, window=5),
    Row("CrossQ", "HalfCheetah-v5", 4000, 50_000, envs=1),
    Row("CrossQ", "MountainCarContinuous-v0", 90, 50_000, envs=1),
    Row("TD3", "Pendulum-v1", -200, 30_000, envs=8, seeds=1),
    Row("DDPG", "Pendulum-v1", -320, 30_000, envs=8, seeds=1),
    Row("PG", "CartPole-v1", 150, 200_000, envs=8, window=100),
    Row("ES", "CartPole-v1", 450, 1_000_000, envs=64, window=100, seeds=1),
    Row("APPO", "CartPole-v1", 450, 2_000_000, window=100, seeds=1),
    Row("IMPALA", "CartPole-v1", 450, 2_000_000, window=100, seeds=1),
    *(
        Row("PPO", f"sims.{task}", bar, steps, envs, 100, 1, command=command, settings=settings)
        for command, task, bar, steps, envs, settings in [
            ("gym", "hidden_velocity:make", 350, 2_000_000, 16, {"model.use_lstm": True}),
            ("gym", "rounding:make", 60, 500_000, 32, {}),
            ("gym", "image_vector:make", 7.6, 100_000, 32, {}),
            ("pettingzoo", "image_vector:parallel_env", 15.2, 100_000, 32, {}),
        ]
    ),
]
_IN_OTHER_UNITS = {"PPO-CartPole-v1", "PPO-Pendulum-v1", "DQN-CartPole-v1", "SAC-Pendulum-v1"}
# These were chosen after the presets, and must never be used to tune them.
_HELD_OUT = [
    Row("PPO", "InvertedDoublePendulum-v5", None, 100_000, seeds=1),
    Row("PPO", "BipedalWalker-v3", None, 150_000, seeds=1),
]

ROWS = [
    *_MAIN,
    *(replace(row, stops=True) for row in _OTHERS),
    *(
        replace(row, factor=factor, stops=True, steps=row.steps * 3 // 2)
        for row in _MAIN + _OTHERS
        for factor in (1000.0, 0.001)
        if row.name in _IN_OTHER_UNITS
    ),
    Row("CrossQ", "Hopper-v5", 1800, 50_000, envs=1, stops=True, taught=True),
    *(replace(row, peer=peer) for row in _HELD_OUT for peer in (False, True)),
]
