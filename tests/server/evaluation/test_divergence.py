"""`bridge-server compare`, on two carts whose difference is known."""

import re
import sys

import pytest

from bridge_server.cli import main

CART = """
import sys
import numpy as np
from gymnasium import spaces
import bridge_client

slips_at, offset, name = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
with bridge_client.connect(
    observation_space=spaces.Box(-99, 99, (3,)),
    action_space=spaces.Box(0.9, 1.1, (1,)),
    observation_signals=[("position", "m"), (name, "m/s"), "load"],
) as client:
    while True:
        episode = client.start_episode()
        position, speed, load = 0.0, 0.0, np.random.default_rng(episode.seed).uniform() + offset
        for step in range(1, 41):
            speed = episode.act([position, speed, load])[0] * (step < slips_at)
            position += speed
        episode.end([position, speed, load], 0.0, terminated=False)
"""


@pytest.fixture
def compare(tmp_path, capfd):
    (tmp_path / "cart.py").write_text(CART)

    def run(second, status=0):
        first, second = (f"{sys.executable} {tmp_path}/cart.py {w}" for w in ("99 0 speed", second))
        assert main(["compare", "random", "--sim", first, "--sim", second]) == status
        return "".join(capfd.readouterr())

    return run


def test_equal_simulators_stay_together_under_random_starts_and_actions(compare):
    assert "All 4 signals stay together." in compare("99 0 speed")


def test_signals_are_named_in_the_order_in_which_they_part(compare):
    output = compare("10 5 speed")
    rows = re.findall(r"^ +(\d+) +(\S+) +(\S+)  (.+)$", output, re.MULTILINE)
    # The position's deviation is 12 m, and it falls behind by about 1 m in each step.
    assert [row[3] for row in rows] == ["load", "speed, in m/s", "position, in m"]
    assert [int(row[0]) for row in rows] == [0, 10, pytest.approx(12.5, abs=0.5)]
    assert [float(value) for value in rows[1][1:3]] == pytest.approx([1, 0], abs=0.1)
    assert "3 of 4 signals part" in output
    assert "differ before any action" in output


def test_a_second_simulator_with_another_task_is_refused(compare):
    assert 'expected "speed" in m/s, got "pace"' in compare("99 0 pace", status=1)


def test_it_needs_two_simulators(capsys):
    assert main(["compare", "random", "--sim", "one"]) == 2
    assert "--sim: expected it twice" in capsys.readouterr().err
