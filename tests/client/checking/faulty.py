"""A sound simulator, and the same with one fault each."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS = 40


class Cart(gymnasium.Env):
    """A cart on a plane, with two thrusters that lag behind their commands."""

    observation_space = spaces.Box(-10, 10, (4,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self):
        self.position, self.velocity, self.thrust = np.zeros((3, 2))
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        self.velocity, self.thrust = np.zeros((2, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.thrust = (self.thrust + action) / 2
        self.velocity = 0.9 * self.velocity + 0.1 * self.thrust
        self.position = self.position + 0.1 * self.velocity
        self.steps += 1
        return self.observe(), self.reward(action), *self.ending(), {}

    def observe(self):
        return np.concatenate([self.position, self.velocity])

    def reward(self, action):
        return -np.abs(self.position).sum()

    def ending(self):
        return False, self.steps >= STEPS


def observing(change):
    return type("Changed", (Cart,), {"observe": lambda self: change(self, Cart.observe(self))})


def acting(change, base=Cart):
    return type("Changed", (base,), {"step": lambda self, a: base.step(self, change(self, a))})


def keeping(name, base=Cart):
    def reset(self, **arguments):
        kept = getattr(self, name)
        base.reset(self, **arguments)
        setattr(self, name, kept)
        return self.observe(), {}

    return type("Keeping", (base,), {"reset": reset})


class Unseeded(Cart):
    def __init__(self):
        super().__init__()
        self.reset_random = np.random.default_rng(5)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(self.reset_random.integers(2**31)))


class FixedSeed(Cart):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class Gusts(Cart):
    """The start is seeded, and the wind is not."""

    def __init__(self):
        super().__init__()
        self.wind = np.random.default_rng(5)

    def step(self, action):
        return super().step(action + self.wind.normal(0, 0.1, 2))


class Wearing(Cart):
    """Its thrusters weaken with every step that it has ever made."""

    wear = 0.0

    def step(self, action):
        self.wear += 1e-4
        return super().step(action * (1 - self.wear))


class LimitTerminates(Cart):
    def ending(self):
        return self.steps >= STEPS, False


class LimitOrCrashTerminates(Cart):
    def ending(self):
        return self.steps >= STEPS or np.abs(self.position).max() > 1.2, False


class Deadline(LimitTerminates):
    """No fault: it sees the time that is left."""

    observation_space = spaces.Box(-10, 10, (5,))

    def observe(self):
        return np.append(super().observe(), 1 - self.steps / STEPS)


class DeadlineAmongMany(Deadline):
    """No fault either."""

    observation_space = spaces.Box(-10, 10, (201,))

    def observe(self):
        *rest, left = super().observe()
        return np.array([*rest * 50, left])


class Endless(Cart):
    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def ending(self):
        return False, False


class NanReward(Cart):
    def reward(self, action):
        return np.nan if self.steps == 7 else 0.0


class HugeReward(Cart):
    def reward(self, action):
        return 1e5 * super().reward(action)


class NoReward(Cart):
    def reward(self, action):
        return 0.0


class OnlyCosts(Cart):
    def step(self, action):
        observation, reward, *rest = super().step(0 * action)
        return observation + self.steps / 100, reward - np.square(action).sum(), *rest


class Strays(Cart):
    """It has only costs, and ends for free when the cart has gone too far."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.position / 20
        return self.observe(), {}

    def reward(self, action):
        return super().reward(action) - 1

    def ending(self):
        return np.abs(self.position).max() > 0.3, self.steps >= STEPS


class StraysAtAPrice(Strays):
    def reward(self, action):
        return super().reward(action) - 100 * self.ending()[0]


class Quits(Cart):
    """Most actions end it at once."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, -1.0, action[0] > -0.4 or self.position[0] < -1, truncated, info


class Escapes(Strays):
    """The same end, as its goal."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": result[2]}


class Ranging(Cart):
    """It also has a range sensor, which sees a wall only from one side."""

    observation_space = spaces.Box(np.full(5, -10, "f4"), np.float32([10] * 4 + [np.inf]))

    def observe(self):
        return np.append(super().observe(), 1 if self.position[0] > 0 else np.inf)


def normalizing():
    env = gymnasium.wrappers.NormalizeObservation(Cart())
    env.observation_space = spaces.Box(-np.inf, np.inf, (4,))
    return env


class Slow(Cart):
    def step(self, action):
        time.sleep(0.011)
        return super().step(action)


class Camera(Cart):
    """Nested spaces, with the position in an image only."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        rest=spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(2, start=1)]),
    )
    action_space = spaces.Dict(x=spaces.Discrete(3, start=-1), y=spaces.Box(-np.inf, np.inf, ()))

    def step(self, action):
        return super().step(np.array([action["x"], action["y"]]))

    def observe(self):
        return {"image": self.picture(), "rest": (self.velocity, self.side())}

    def picture(self):
        image = np.zeros((32, 32, 3), np.uint8)
        image[tuple((16 + 3 * self.position).astype(int))] = 255
        return image

    def side(self):
        return 1 + int(self.position[0] > 0)


class BlackCamera(Camera):
    def picture(self):
        return 0 * super().picture()


class CountsFromZero(Camera):
    def side(self):
        return super().side() - 1


Frozen = observing(lambda cart, seen: np.ones(4))
Nan = observing(lambda cart, seen: seen * [1, 1, np.nan if cart.steps == 5 else 1, 1])
Deaf = acting(lambda cart, action: np.ones(2))
