"""Spaces in the server's config, written as Gymnasium prints them."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.limits import Limits
from bridge_client.wire.spaces import difference
from bridge_server.config import run_config
from bridge_server.config.declared_spaces import declaration_of
from bridge_server.config.space_text import NotASpace, parse_space
from bridge_server.errors import ConfigError

LARGEST = np.finfo(np.float32).max
PRINTED = [
    Discrete(2),
    Discrete(3, start=-1),
    MultiDiscrete([3, 20]),
    MultiDiscrete([[3, 2], [4, 5]], start=[[1, -2], [0, 0]]),
    MultiBinary(4),
    MultiBinary([2, 3]),
    Box(0, 255, (84, 84, 3), np.uint8),
    Box(-np.inf, np.inf, (4,), np.float64),
    Box(-1, 1, (), np.float32),
    Box(0, 1, (2,), np.bool_),
    Box(np.array([-5, 0]), np.array([5, 9]), dtype=np.int16),
    Box(np.float32([-LARGEST, -4.8]), np.float32([LARGEST, 4.8])),
    Box(-np.arange(1, 61, dtype=np.float32).reshape(2, 30), 100.0),
    Tuple([Discrete(2)]),
    Dict({"it's": Discrete(2), "b c": Tuple([MultiBinary(1), Dict({"inf": Discrete(4)})])}),
    *(gymnasium.make(name).observation_space for name in ("CartPole-v1", "Acrobot-v1")),
]
VECTOR = Box(-np.inf, np.inf, (4,), np.float32)
WRITTEN = {
    "Box(-inf, inf, (4,))": VECTOR,
    "gym.spaces.Box(float('-inf'), float(\"inf\"), shape=(4,), dtype=np.float32)": VECTOR,
    " Box(low=-np.inf, high=np.inf, shape=[4]) ": VECTOR,
    "Box(\u2212inf, inf, 4, \u201cfloat32\u201d)": VECTOR,
    "Box(np.array([0, -1e-1]), 2)": Box(np.float32([0, -0.1]), 2),
    "Dict({'a': Discrete(n=2)})": Dict(a=Discrete(2)),
    "Dict(a=Discrete(2))": Dict(a=Discrete(2)),
    "Tuple((Discrete(2), Discrete(3)))": Tuple([Discrete(2), Discrete(3)]),
}


@pytest.mark.parametrize("space", PRINTED, ids=lambda space: str(space)[:40])
def test_a_printed_space_is_read_back_exactly(space):
    assert difference("space", space, parse_space(str(space))) == ""


@pytest.mark.parametrize("text", WRITTEN)
def test_a_space_may_be_written_as_in_python(text):
    assert difference("space", WRITTEN[text], parse_space(text)) == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the text ends"),
        ("4", "starts with none of Box"),
        ("Discrete(2", r'where "\)" is due'),
        ("Discrete(2) + 1", "where the end is due"),
        ("Discret(2)", 'Did you mean "Discrete"'),
        ("Discrete(0)", r"An example is Discrete\(2\)"),
        ("Discrete(2.5)", "whole numbers"),
        ("Discrete(1,000)", "its Discrete is wrong"),
        ("MultiDiscrete([2.5])", "whole numbers"),
        ("Box(4,)", "its Box is wrong"),
        ("Box(0, 1)", "needs a shape"),
        ("Box(1, 0, (2,))", "its Box is wrong"),
        ("Box(0, nan, (2,))", "numbers as bounds"),
        ("Box(0, 1, (2,), object)", "the dtype is one of"),
        ("Box([0 0], [1 1], (3,))", "its Box is wrong"),
        ("Box(0, 1, (100000, 100000))", "more than 67,108,864 values"),
        ("Box([0. 1. ... 5.], 9, (2000,))", "left bounds out"),
        ("Dict()", "holds nothing"),
        ("Dict(a=Discrete(2), a=Discrete(3))", "given twice"),
        ("Tuple(" * 1000, "levels deep"),
        ("__import__('os').getcwd()", '"__import__" is none of'),
    ],
    ids=lambda value: value[:30],
)
def test_wrong_text_is_refused_with_its_cause(text, message):
    with pytest.raises(NotASpace, match=message):
        parse_space(text)


PIECES = [f"{name}(" for name in ("Box", "Dict", "Tuple", "Discrete", "MultiDiscrete", "array")]
PIECES += ["MultiBinary(", "Discrete(2)", "-inf", "1e99", "9" * 30, "'a'", "uint8", "True"]


@given(st.lists(st.sampled_from([*PIECES, *"()))[]{},:=-120 "]), max_size=12).map(" ".join))
@settings(max_examples=300, deadline=None, derandomize=True)
def test_any_text_gives_a_space_or_a_refusal(text):
    try:
        space = parse_space(text + ")")
    except NotASpace:
        return
    assert isinstance(space, gymnasium.Space)


@pytest.fixture
def declare(tmp_path):
    def declare(text):
        path = tmp_path / "c.yaml"
        path.write_text(text)
        config = run_config.read(path, 2**20)
        declaration = declaration_of(config.options, Limits())
        path.write_text(config.to_yaml({}))
        assert declaration_of(run_config.read(path, 2**20).options, Limits()) == declaration
        return declaration

    return declare


def test_a_config_declares_one_agent(declare):
    text = "observation_space:\n  gear: Discrete(3)\n  v: Box(-inf, inf, (4,), float32)\n"
    assert declare(text + "action-space: Discrete(2)") == Declaration.single(
        Dict(gear=Discrete(3), v=VECTOR), Discrete(2)
    )
    assert declare("algo: PPO") is None


def test_a_config_declares_several_agents(declare):
    text = """
roles:
  hunter:
    observation_space: "Dict('gear': Discrete(3))"
    action_space: Discrete(2)
  prey: {observation_space: Discrete(5), action_space: Discrete(4)}
state_space: MultiBinary(3)
"""
    roles = {
        "hunter": Role(Dict(gear=Discrete(3)), Discrete(2)),
        "prey": Role(Discrete(5), Discrete(4)),
    }
    assert declare(text) == Declaration(roles, True, MultiBinary(3))


ROLE = "roles:\n  a: {observation_space: Discrete(5), action_space: Discrete(4)}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action_space: Discrete(2)", "observation_space is missing"),
        ("\naction_space: Discret(2)", 'c.yaml, line 2: action_space: .*mean "Discrete"'),
        ("action_space: Dict('a': Discrete(2))", "put quotes around"),
        (ROLE + "action_space: Discrete(2)", "not both"),
        ("state_space: Discrete(2)", "state_space needs observation_space"),
        (ROLE.replace("Discrete(4)", "none"), "line 2: roles: expected each"),
        ("roles: [a, b]", "line 1: roles: expected each role's name"),
        ("roles:\n  a:\n    action_space: Discrete(2)", "line 2: roles: expected each"),
        (ROLE + "state_space: Tuple(" + "Discrete(2) " * 257 + ")", "--max-space-leaves"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_declaration_is_refused(declare, text, message):
    with pytest.raises(ConfigError, match=message):
        declare(text)
