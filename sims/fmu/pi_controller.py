"""A PI controller for the tanks, as a baseline for a trained policy.

bridge-server evaluate sims.fmu.pi_controller:PIController runs/tanks --sim ...
"""

from typing import Any

import numpy as np
from gymnasium import spaces

# From tanks_task.yaml: the last observation is 10 * (lower - wanted), and a step is 5 s.
ERROR_SCALE = -10.0
STEP_S = 5.0


class PIController:
    """`gain` is in pump speed for each metre of error."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        gain: float = 5.0,
        integral_time_s: float = 150.0,
    ) -> None:
        self._gain, self._integral_time_s = gain, integral_time_s
        self.reset()

    def reset(self) -> None:
        self._integral = 0.45  # The pump's speed that holds a level in the middle of the range.

    def act(self, observation: np.ndarray, mask: Any = None) -> np.ndarray:
        error = float(observation[-1]) / ERROR_SCALE
        speed = self._integral + self._gain * error
        if 0 < speed < 1:  # Otherwise the pump is at its limit, and the integral would wind up.
            self._integral += self._gain * error * STEP_S / self._integral_time_s
        return np.array([min(max(speed, 0.0), 1.0)], np.float32)
