"""Names, units and the period: what is accepted, how it travels, and how it is compared."""

import json
import logging
import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import bridge_client
from bridge_client import InvalidData
from bridge_client.wire.declaration import Declaration, declare
from bridge_client.wire.limits import Limits
from bridge_server.checkpoints import declaration_from_json, declaration_to_json
from tests.support.wire import CHOICE, VECTOR, ZEROS, Server

NAMES = [("x", "m"), ("speed", "m/s"), "angle", "spin"]
NESTED = Dict(camera=Box(0, 255, (4, 4, 3), np.uint8), arm=Tuple([Box(0, 1, (2, 2)), Discrete(2)]))


def named(signals=NAMES, space=VECTOR, **more):
    return declare(space, CHOICE, observation_signals=signals, **more)


def test_signals_survive_the_wire_and_a_checkpoint_in_any_order_of_keys():
    declaration = declare(
        roles={"b": (NESTED, CHOICE), "a": (VECTOR, CHOICE)},
        observation_signals={"b": {"arm": (NAMES, None)}},
        action_signals={"a": "gear"},
        period_s=1 / 30,
    )
    sent = Declaration.from_hello(declaration.to_hello(), Limits()).canonical()
    saved = declaration_from_json(json.loads(json.dumps(declaration_to_json(sent))))
    assert (saved.signals, saved.period_s) == (declaration.signals, 1 / 30)
    grid, switch, camera = saved.layouts("b")[0].leaves
    assert grid.place((0, 1)) == 'observation["arm"][0][0][1] ("speed" in m/s)'
    assert switch.signals == camera.signals == ()
    assert saved.layouts("a")[1].leaves[0].place(()) == 'action ("gear")'


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (named(period_s=np.float32(0.05)), ""),
        (named(None), ""),
        (named(["x", "speed", ("angle", "rad"), "spin"]), ""),
        (
            named([*NAMES[:2], "spin", "angle"]),
            'observation[2]: expected "angle", got "spin"; '
            'observation[3]: expected "spin", got "angle". The order has changed',
        ),
        (named([("x", "mm"), *NAMES[1:]]), 'observation[0]: expected "x" in m, got "x" in mm'),
        (
            named(["x", "angle", "load"], Box(0, 1, (3,))),
            'observation: expected 4 signals, got 3; missing: "speed", "spin"; new: "load"',
        ),
        (named(period_s=0.1), "period: expected 0.05 s (20 Hz), got 0.1 s (10 Hz)"),
    ],
)
def test_a_difference_is_named_and_what_one_side_lacks_is_none(other, expected):
    assert named(period_s=0.05).difference(other) == expected
    assert bool(other.difference(named(period_s=0.05))) == bool(expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"signals": NAMES[:3]}, "observation_signals: expected a list of 4, a signal for each"),
        ({"signals": {"x": "m"}}, "expected a list with a name, or (name, unit)"),
        ({"signals": ["", "b", "c", "d"]}, "observation_signals[0]: expected a name"),
        ({"signals": ["a", "b\x1b[2J", "c", "d"]}, "printable characters"),
        ({"signals": ["a", "b", ("c", 1), "d"]}, "observation_signals[2]"),
        ({"signals": {"arn": None}, "space": NESTED}, 'no "arn". Did you mean "arm"?'),
        ({"signals": {"arm": [NAMES]}, "space": NESTED}, '["arm"]: expected a tuple of 2'),
        ({"signals": NAMES, "space": NESTED}, "expected a mapping with some of the keys"),
        ({"period_s": 0}, "period_s: expected seconds above 0"),
        ({"period_s": "0.1"}, "period_s: expected seconds above 0"),
    ],
)
def test_wrong_signals_are_refused_with_their_place(arguments, cause):
    with pytest.raises(InvalidData, match=re.escape(cause)):
        named(**arguments)


def test_a_hello_is_held_to_the_same_rules():
    hello = named().to_hello()
    del hello.roles[0].observation_space.signals[0]
    with pytest.raises(InvalidData, match="signals of observation_space: expected a list of 4"):
        Declaration.from_hello(hello, Limits())
    hello = named().to_hello()
    hello.period_s = float("nan")
    with pytest.raises(InvalidData, match="period_s: expected seconds above 0"):
        Declaration.from_hello(hello, Limits())


def test_the_first_client_with_signals_fixes_them_and_those_with_none_still_play():
    with Server() as server:
        server.connect().close()
        server.connect(observation_signals=NAMES, period_s=0.05).close()
        with pytest.raises(InvalidData, match=r'signals differ.*expected "x" in m, got "spin"'):
            server.connect(observation_signals=NAMES[::-1])
        with pytest.raises(InvalidData, match=r"expected 0.05 s \(20 Hz\), got 0.02 s"):
            server.connect(period_s=0.02)
        with server.connect() as client:
            assert client.start_episode().act(ZEROS) in CHOICE


def test_errors_warnings_and_findings_name_the_signal(caplog):
    with Server() as server, server.connect(observation_signals=NAMES) as client:
        episode = client.start_episode()
        with pytest.raises(InvalidData, match=r'observation\[2\] \("angle"\): expected a finite'):
            episode.act([0, 0, np.nan, 0])
        with caplog.at_level(logging.WARNING):
            episode.act([0, 11, 0, 0])
    assert 'observation[1] ("speed" in m/s) is 11.0, outside its bounds' in caplog.text

    def loop(client):
        while True:
            with client.start_episode() as episode:
                episode.act([0, 11, 0, 0])
                episode.end(ZEROS, terminated=True)

    spaces = {"observation_space": VECTOR, "action_space": CHOICE}
    report = bridge_client.check(loop, **spaces, observation_signals=NAMES, episodes=4)
    assert 'observation[1] ("speed" in m/s) left its space' in " ".join(str(report).split())
