"""Makes recordings as a user does: a trainer that records, and simulators that dial in."""

from concurrent.futures import ThreadPoolExecutor

from bridge_server import Trainer
from sims.demonstrator import demonstrate


def record_demonstrations(directory, episodes, longest=500):
    """Returns the controller's returns."""
    trainer = Trainer("PPO", listen="127.0.0.1:0", seed=0, record=directory)
    with ThreadPoolExecutor(1) as pool, trainer:
        playing = pool.submit(demonstrate, trainer.address, episodes, longest)
        trainer.algorithm.env_runner.sampler.run(playing.done)
    return playing.result()
