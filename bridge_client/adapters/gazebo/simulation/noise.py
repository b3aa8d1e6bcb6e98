"""A sensor's noise as Gazebo models it, drawn from a generator of the episode's own."""

import math

import numpy as np

from bridge_client.adapters.gazebo.world_file.sensors import NoiseSpec

_GAMMA = 2.2
_SHADER_POWER = 2.1


class Noise:
    """Made for each episode, since Gazebo draws a bias whenever it loads a sensor."""

    def __init__(self, spec: NoiseSpec, random: np.random.Generator, step_s: float) -> None:
        self._spec, self._random, self._step_s = spec, random, step_s
        self._bias = random.normal(spec.bias_mean, abs(spec.bias_stddev)) * random.choice((-1, 1))

    def add_to_numbers(self, values: np.ndarray) -> np.ndarray:
        spec = self._spec
        sigma, tau = spec.dynamic_bias_stddev, spec.dynamic_bias_correlation_time
        if sigma > 0 and tau > 0:  # a first-order Gauss-Markov process
            kept = math.exp(-self._step_s / tau)
            spread = sigma * math.sqrt(tau / 2 * (1 - kept**2))
            self._bias = kept * self._bias + self._random.normal(0, spread)
        noisy = values + self._bias + self._white(values.shape)
        return np.round(noisy / spec.precision) * spec.precision if spec.precision > 0 else noisy

    def add_to_image(self, image: np.ndarray) -> np.ndarray:
        """Gazebo's shader adds one draw to a pixel's channels, raised to a power, before gamma."""
        draw = self._white((*image.shape[:2], 1))
        light = (image / 255) ** _GAMMA + np.sign(draw) * np.abs(draw) ** _SHADER_POWER
        return np.round(255 * light.clip(0, 1) ** (1 / _GAMMA)).astype(np.uint8)

    def _white(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._random.normal(self._spec.mean, abs(self._spec.stddev), shape)
