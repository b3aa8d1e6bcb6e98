"""The short form of tests/acceptance/robustness/test_chaos_acceptance.py."""

import random

import pytest

from tests.support.chaos.audit import audit
from tests.support.chaos.chaos import Chaos

BATCH = 128


@pytest.mark.timeout(900)
def test_no_fault_duplicates_invents_or_silently_loses_a_transition(tmp_path):
    chance = random.Random(0)
    faults = ["cut_link"] * 8 + ["kill_client", "freeze_client", "glitch", "glitch"] * 2
    faults += ["freeze_runner", "freeze_server", "kill_runner", "kill_server"]
    chance.shuffle(faults)
    settings = [f"train_batch_size={BATCH}", f"minibatch_size={BATCH}", "num_epochs=1"]
    with Chaos(tmp_path, chance, "counter", 3, 1, settings, pause_s=0.002) as chaos:
        chaos.start()
        for fault in faults:
            getattr(chaos, fault)()
            chaos.await_steps(BATCH // 2)
        chaos.stop()
        fates = audit(chaos, BATCH)
    assert fates["trained"] > fates["made"] / 2
    assert any("sent an implausible value" in life.server.output for life in chaos.lives)
