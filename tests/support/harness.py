"""A real Trainer with simulators on threads, and a learner that shows what it was given."""

import argparse
import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tree

import bridge_client
from bridge_client.adapters import gym
from bridge_client.adapters.play import Play
from bridge_server import Trainer
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.setup.live_settings import on_each_learner
from tests.support.processes import ROOT

LOCAL = "127.0.0.1:0"
_NET = {"model.fcnet_hiddens": [16], "train_batch_size": 32}
_VTRACE = {**_NET, "rollout_fragment_length": 8, "min_sample_timesteps_per_iteration": 32}
_REPLAY = {
    **_NET,
    "learning_starts": 16,
    "rollout_fragment_length": 16,
    "training_intensity": 2,
    "min_sample_timesteps_per_iteration": 64,
}
_OFFLINE = {
    **_NET,
    "input": str(ROOT / "tests/fixtures/recording_1/cartpole"),
    "dataset_num_iters_per_learner": 2,
    "evaluation_episodes_per_iteration": 1,
}
# Settings under which one iteration is quick, and still updates.
TINY = {
    "PPO": {**_NET, "num_epochs": 2},
    "APPO": _VTRACE,
    "IMPALA": _VTRACE,
    "DQN": _REPLAY,
    "SAC": _REPLAY,
    "CrossQ": {**_REPLAY, "learning_starts_episodes": 0, "n_step": 1},
    "QMIX": _REPLAY,
    "BC": _OFFLINE,
    "MARWIL": _OFFLINE,
    "PG": {**_NET, "min_sample_timesteps_per_iteration": 32},
    "TD3": _REPLAY,
    "DDPG": _REPLAY,
    "MADDPG": _REPLAY,
    "ES": {"model.fcnet_hiddens": [16], "episodes_per_batch": 4},
    "MAML": {
        "model.fcnet_hiddens": [16],
        "tasks_per_batch": 1,
        "episodes_per_task": 2,
        "num_epochs": 2,
    },
}
# Settings under which the learner gets what the simulator sent, and no scale moves.
UNSCALED = {"normalize_returns": False, "model.normalize_inputs": False}
# Those that train on the simulators' steps.
ONLINE = [name for name, spec in SPECS.items() if spec.recorded_spaces is None]
# For each algorithm, a simulator that it can train.
SIMULATORS = {
    **dict.fromkeys(("PPO", "APPO", "IMPALA", "DQN", "PG", "ES"), ("gym", "CartPole-v1")),
    **dict.fromkeys(("BC", "MARWIL"), ("gym", "CartPole-v1")),
    **dict.fromkeys(("SAC", "CrossQ", "TD3", "DDPG"), ("gym", "Pendulum-v1")),
    "MAML": ("gym", "sims.navigation:make"),
    "MADDPG": ("pettingzoo", "sims.carry:parallel_env"),
    "QMIX": ("pettingzoo", "sims.two_step:parallel_env"),
}


class Bench:
    """A trainer, and the simulators that were started for it."""

    def __init__(self, trainer, pool):
        self.trainer = trainer
        self.futures = []
        self._pool = pool

    def start(self, play, *arguments, **declaration):
        """Connects a client, and runs `play(client, *arguments)` on a thread."""
        client = bridge_client.connect(self.trainer.address, timeout_s=5, **declaration)

        def run():
            with client:
                return play(client, *arguments)

        return self._submit(run)

    def adapter(self, kind, env, num_envs=1, env_args=(), **options):
        """Runs what `bridge-client KIND ENV` runs, on a thread."""
        assert kind in ("gym", "pettingzoo")
        gym.add_arguments(parser := argparse.ArgumentParser())
        words = [f"--env-arg={word}" for word in env_args]
        arguments = parser.parse_args([env, f"--num-envs={num_envs}", *words])
        play = Play(self.trainer.address, timeout_s=5, **options)
        future = self._submit(gym.run, arguments, play)
        self.trainer._hub.wait_for(lambda: self.trainer._hub.clients or future.done())
        return future

    def train_until(self, condition, most=2000):
        for _ in range(most):
            line = self.trainer.train()
            if condition(line):
                return line
        raise AssertionError(f"Not reached in {most} iterations: {line}")

    def serve_until(self, future):
        """Answers simulators, with no update, until one of them has finished."""
        self.trainer.algorithm.env_runner.sampler.run(future.done)
        return future.result()

    @property
    def learner(self):
        return on_each_learner(self.trainer.algorithm, lambda learner: learner)[0]

    def weights(self):
        modules = self.learner.module.items()
        return {
            f"{policy}/{name}": value.detach().cpu().numpy().copy()
            for policy, module in modules
            for name, value in module.named_parameters()
            if value.requires_grad
        }

    def spy(self):
        """Returns a list that gets each batch that the loss is computed on, as arrays."""
        batches, learner = [], self.learner
        name = "backward" if learner.fast else "compute_losses"
        original = getattr(learner, name)

        def spying(batch, **arguments):
            try:
                return original(batch=batch, **arguments)
            finally:
                plain = {policy: dict(own) for policy, own in batch.items()}
                batches.append(tree.map_structure(lambda own: np.asarray(own).copy(), plain))

        setattr(learner, name, spying)
        return batches

    def _submit(self, function, *arguments):
        future = self._pool.submit(function, *arguments)
        # A simulator that fails would otherwise leave the trainer waiting for it.
        future.add_done_callback(lambda f: f.exception() and self.trainer._hub.fail(f.exception()))
        self.futures.append(future)
        return future


@contextlib.contextmanager
def bench(algo="PPO", settings=None, *, restore=None, **options):
    """By name, an algorithm starts from its TINY settings."""
    options = {"listen": LOCAL, "seed": 0, **options}
    if restore is not None:
        trainer = Trainer.restore(restore, settings=settings, **options)
    else:
        tiny = TINY[algo] if isinstance(algo, str) and algo in SPECS else {}
        trainer = Trainer(algo, {**tiny, **(settings or {})}, **options)
    with ThreadPoolExecutor(16) as pool, contextlib.closing(trainer):
        made = Bench(trainer, pool)
        yield made
    for future in made.futures:
        future.result()


def spaces_of(env):
    return {"observation_space": env.observation_space, "action_space": env.action_space}


def play_env(client, env, episodes=None, log=None, train=True):
    """Plays a Gymnasium environment, and logs (observation, action, reward, next, ending)."""
    for _ in itertools.count() if episodes is None else range(episodes):
        with client.start_episode(train=train) as episode:
            observation, _ = env.reset(seed=episode.seed)
            reward, terminated, truncated = 0.0, False, False
            while not (terminated or truncated):
                action, before = episode.act(observation, reward), observation
                observation, reward, terminated, truncated, _ = env.step(action)
                if log is not None:
                    log.append((before, action, reward, observation, (terminated, truncated)))
            episode.end(observation, reward, terminated=terminated)


def chunk_collector():
    """Returns a list, and an on_sample_end callback that copies each chunk into it."""
    chunks = []

    def on_sample_end(*, samples, **_):
        chunks.extend(map(_copy_chunk, samples))

    return chunks, on_sample_end


def _copy_chunk(chunk):
    return {
        "id": chunk.id_,
        "agent": chunk.agent_id,
        "policy": chunk.module_id,
        "start": chunk.t_started,
        "ending": (chunk.is_terminated, chunk.is_truncated),
        "observations": tree.map_structure(np.array, chunk.get_observations()),
        "actions": tree.map_structure(np.array, chunk.get_actions()),
        "rewards": np.array(chunk.get_rewards()),
        "infos": list(chunk.get_infos()),
        "outputs": {
            name: tree.map_structure(np.array, chunk.get_extra_model_outputs(name))
            for name in chunk.extra_model_outputs
        },
    }


def preset_config(algo, **callbacks):
    """An algorithm's TINY config, as a user's own, so that callbacks can be added."""
    from bridge_server.rllib.setup.config_builder import ConfigBuilder

    unscaled = {name: False for name in UNSCALED if name in SPECS[algo].preset}
    config = ConfigBuilder(algo, TINY[algo] | unscaled).config
    config._rl_module_spec = None
    return config.callbacks(**callbacks)
