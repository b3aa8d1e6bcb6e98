"""A hundred faults in one run, with every transition checked."""

import itertools
import random
from collections import Counter

import pytest

from tests.hardship.audit import audit
from tests.hardship.chaos import Chaos
from tests.processes import read_metrics

FAULTS = Counter(
    cut_link=42,
    kill_client=24,
    freeze_client=16,
    freeze_runner=4,
    freeze_server=4,
    freeze_runner_for_good=1,
    kill_runner=5,
    kill_server=4,
)
SOLVED, MOST_STEPS = 450, 300_000


@pytest.mark.parametrize(("kind", "batch"), [("counter", 256), ("cartpole", 2048)])
def test_a_hundred_faults(kind, batch, tmp_path, report):
    chance = random.Random(kind)
    faults = list(FAULTS.elements())
    chance.shuffle(faults)
    settings = [f"train_batch_size={batch}", *["num_epochs=1"] * (kind == "counter")]

    def best_return():
        lines = read_metrics(chaos.run_dir)
        assert lines[-1]["env_steps"] < MOST_STEPS
        return max((line["episode_return_mean"] or 0, line["env_steps"]) for line in lines)

    with Chaos(tmp_path, chance, kind, 8, 2, settings, pause_s=0.003) as chaos:
        chaos.start()
        for done, fault in enumerate(itertools.cycle(faults), 1):
            getattr(chaos, fault)()
            chaos.await_steps(batch // 8)
            if done >= len(faults) and (kind == "counter" or best_return()[0] >= SOLVED):
                break
        chaos.stop()
        fates = audit(chaos, batch)
    measured = ", ".join(f"{count:,} {fate}" for fate, count in fates.items())
    report(f"{done} faults, {kind}", measured, "none duplicated, invented or unexplained")
    if kind == "cartpole":
        lines = read_metrics(chaos.run_dir)
        first = next(line for line in lines if (line["episode_return_mean"] or 0) >= SOLVED)
        measured = f"{first['episode_return_mean']:.1f} after {first['env_steps']:,} steps"
        report("CartPole under those faults", measured, f"{SOLVED} within {MOST_STEPS:,}")
