"""A hundred faults and some glitches in one run, with every transition checked."""

import itertools
import random
from collections import Counter

from tests.support.chaos.audit import audit
from tests.support.chaos.chaos import Chaos
from tests.support.processes import read_metrics

FAULTS = Counter(
    cut_link=42,
    glitch=12,
    kill_client=24,
    freeze_client=16,
    freeze_runner=4,
    freeze_server=4,
    freeze_runner_for_good=1,
    kill_runner=5,
    kill_server=4,
)
BATCH, SOLVED, MOST_STEPS = 2048, 450, 300_000


def test_cartpole_is_solved_through_a_hundred_faults(tmp_path, report):
    chance = random.Random("cartpole")
    faults = list(FAULTS.elements())
    chance.shuffle(faults)

    def first_solved():
        lines = read_metrics(chaos.run_dir)
        assert lines[-1]["env_steps"] < MOST_STEPS
        return next((line for line in lines if (line["episode_return_mean"] or 0) >= SOLVED), None)

    settings = [f"train_batch_size={BATCH}"]
    with Chaos(tmp_path, chance, "cartpole", 8, 2, settings, pause_s=0.003) as chaos:
        chaos.start()
        for done, fault in enumerate(itertools.cycle(faults), 1):
            getattr(chaos, fault)()
            chaos.await_steps(BATCH // 8)
            if done >= len(faults) and (solved := first_solved()):
                break
        chaos.stop()
        fates = audit(chaos, BATCH)
    measured = ", ".join(f"{count:,} {fate}" for fate, count in fates.items())
    report(f"{done} faults", measured, "none duplicated, invented or unexplained")
    measured = f"{solved['episode_return_mean']:.1f} after {solved['env_steps']:,} steps"
    report("CartPole under those faults", measured, f"{SOLVED} within {MOST_STEPS:,}")
