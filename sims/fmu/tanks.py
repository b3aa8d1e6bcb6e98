"""Two water tanks in a row. A pump fills the upper, which drains into the lower, which drains too.

`pythonfmu build -f sims/fmu/tanks.py -d sims/fmu` makes Tanks.fmu of this file.
"""

import math
from typing import Any

from pythonfmu import Fmi2Causality, Fmi2Initial, Fmi2Slave, Fmi2Variability, Real

AREA = 0.02  # m², of each tank
HEIGHT = 1.0  # m; more runs over
FULL_FLOW = 0.001  # m³/s, of the pump
OUTLET = 1.6e-4  # m², of each tank's hole
GRAVITY = 9.81
SOLVER_STEP = 0.5  # s


class Tanks(Fmi2Slave):
    description = "Two water tanks in a row, filled by a pump"

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.pump = self.demand = 0.0
        self.valve = 1.0
        self.upper = self.lower = 0.0
        self.register_variable(
            Real("pump", causality=Fmi2Causality.input, description="its speed, from 0 to 1")
        )
        self.register_variable(
            Real(
                "demand",
                causality=Fmi2Causality.input,
                description="what is drawn from the lower tank, in litres a second",
            )
        )
        self.register_variable(
            Real(
                "valve",
                causality=Fmi2Causality.parameter,
                variability=Fmi2Variability.fixed,
                description="how far the lower tank's outlet is open, from 0 to 1",
            )
        )
        for name in ("upper", "lower"):
            self.register_variable(
                Real(
                    name,
                    causality=Fmi2Causality.output,
                    initial=Fmi2Initial.exact,
                    description="the level, in m",
                )
            )

    def do_step(self, current_time: float, step_size: float) -> bool:
        count = math.ceil(step_size / SOLVER_STEP)
        for _ in range(count):
            between, out = _outflow(self.upper), self.valve * _outflow(self.lower)
            out += self.demand / 1000
            self.upper = _level(self.upper, self.pump * FULL_FLOW - between, step_size / count)
            self.lower = _level(self.lower, between - out, step_size / count)
        return True


def _outflow(level: float) -> float:
    """Torricelli's law."""
    return OUTLET * math.sqrt(2 * GRAVITY * level)


def _level(level: float, net_flow: float, seconds: float) -> float:
    return min(max(level + net_flow * seconds / AREA, 0.0), HEIGHT)
