"""Observations, rewards, masks and spaces, as the Python client checks and carries them."""

import re

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from bridge_client import InvalidData
from tests.support.wire import CHOICE, VECTOR, ZEROS, Relay

IMAGE = spaces.Box(0, 255, (84, 84, 3), np.uint8)
ENTRIES = [
    ("arm", spaces.Tuple([VECTOR, spaces.Discrete(3, start=1)])),
    ("camera", spaces.Box(0, 255, (2, 2, 3), np.uint8)),
    ("speed", spaces.Box(-1, 1, (1,), np.float32)),
]
ROBOT = spaces.Dict(ENTRIES)
CLEAN = {
    "arm": (np.array([0.1, 0.2, 0.3, 4], np.float32), 2),
    "camera": np.arange(12, dtype=np.uint8).reshape(2, 2, 3),
    "speed": np.array([0.5], np.float32),
}


@pytest.mark.parametrize("declared", [ROBOT, spaces.Dict(ENTRIES[::-1])])
def test_loose_forms_arrive_as_the_clean_one(server, declared):
    forms = [
        CLEAN,
        {"speed": 0.5, "camera": CLEAN["camera"].tolist(), "arm": [[0.1, 0.2, 0.3, 4], 2.0]},
        {**CLEAN, "arm": (np.array([0.1, 0.2, 0.3, 4]), np.array([2]))},
        {**CLEAN, "camera": np.asfortranarray(CLEAN["camera"].astype(">f8"))},
    ]
    with server.connect(ROBOT), server.connect(declared) as client:
        episodes = [client.start_episode() for _ in forms]
        client.act(episodes, forms, [1, np.float32(1), np.ones(1), True])
        for episode, form in zip(episodes, forms, strict=True):
            episode.act(form, 1.0)
    assert len(server.rows) == 8
    assert all(data_equivalence(row.observation, CLEAN, exact=True) for row in server.rows)
    assert {row.reward for row in server.rows} == {1.0}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_infinity_is_taken_only_where_it_is_an_observations_bound(server, dtype):
    ranges = spaces.Box(np.zeros(2, dtype), np.array([np.inf, 9], dtype), dtype=dtype)
    with server.connect(ranges, spaces.Box(0, np.inf, (1,))) as client:
        episode = client.start_episode()
        for wrong in ([-np.inf, 1], [1, np.inf], [np.nan, 1], [1e300, 1]):
            with pytest.raises(InvalidData, match=r"^observation\[.\]: expected"):
                episode.act(wrong)
        with pytest.raises(InvalidData, match=r"action\[0\]: expected a finite"):
            episode.log_action([1, 1], [np.inf])
        episode.act([np.inf, 1])
        episode.act(np.array([np.inf, 2], dtype))
    assert [row.observation.tolist() for row in server.rows] == [[np.inf, 1], [np.inf, 2]]


def arm(vector=ZEROS, choice=1):
    return {**CLEAN, "arm": (vector, choice)}


BAD_OBSERVATIONS = [
    (arm([0] * 5), 'observation["arm"][0]: expected shape (4,), got (5,).'),
    (arm([0]), 'observation["arm"][0]: expected shape (4,), got (1,).'),
    (arm(0.0), 'observation["arm"][0]: expected shape (4,), got ().'),
    (arm([0, [1], 2, 3]), 'observation["arm"][0]: expected numbers of shape (4,)'),
    (arm(list("1234")), 'observation["arm"][0]: expected numbers of shape (4,)'),
    (arm([0, np.nan, 0, 0]), 'observation["arm"][0][1]: expected a finite float32, got nan.'),
    (arm(np.float32([0, 0, np.inf, 0])), '["arm"][0][2]: expected a finite number, got inf.'),
    (arm([1e39, 0, 0, 0]), 'observation["arm"][0][0]: expected a finite float32, got 1e+39.'),
    (arm(choice=0), 'observation["arm"][1]: expected a value of Discrete(3, start=1), got 0.'),
    (arm(choice=1.5), 'observation["arm"][1]: expected a value of Discrete(3, start=1), got 1.5'),
    ({**CLEAN, "arm": (ZEROS,)}, 'observation["arm"]: expected a tuple of 2'),
    ({**CLEAN, "camera": np.zeros((3, 2, 2))}, "got (3, 2, 2). Move the channels last."),
    ({**CLEAN, "camera": np.full((2, 2, 3), 256)}, "a whole number that fits uint8, got 256"),
    ({**CLEAN, "camera": np.full((2, 2, 3), 0.5)}, "a whole number that fits uint8, got 0.5"),
    ({"arm": CLEAN["arm"], "speed": 0}, 'observation: the key "camera" is missing'),
    ({"arm": CLEAN["arm"], "speed": 0, "camra": 0}, 'Did you mean "camera"?'),
    ((CLEAN, {}), "observation: expected a mapping"),
]


def test_a_bad_value_is_refused_at_the_caller_and_the_episode_lives(server):
    with server.connect(ROBOT) as client:
        episode, other = client.start_episode(), client.start_episode()
        for observation, message in BAD_OBSERVATIONS:
            with pytest.raises(InvalidData, match=re.escape(message)) as caught:
                episode.act(observation)
            assert len(str(caught.value)) < 300
            with pytest.raises(InvalidData, match=r"episodes\[1\]: .*" + re.escape(message)):
                client.act([other, episode], [CLEAN, observation])
            with pytest.raises(InvalidData, match=re.escape(message)):
                episode.end(observation, terminated=True)
        for reward in (np.nan, -np.inf, 1e39, 10**400, None, "1", [1, 2], {"a": 1}, 1j):
            with pytest.raises(InvalidData, match="reward: expected a"):
                episode.act(CLEAN, reward)
        assert server.hub.steps_received == 0
        assert episode.act(CLEAN) == server.rows[0].action


def test_a_value_outside_its_box_is_accepted_counted_and_warned_of_once(server, caplog):
    with server.connect() as client:
        episode = client.start_episode()
        for observation in ([0, 0, 11, 0], ZEROS, [-12, 12, 0, 0]):
            episode.act(observation)
    assert server.rows[0].observation[2] == 11
    assert server.hub.watch.counts == {"observation": 2}
    (warning,) = [record.message for record in caplog.records if "bounds" in record.message]
    assert warning.startswith("observation[2] is 11.0, outside its bounds [-10.0, 10.0]")


def test_an_image_takes_its_own_size_on_the_wire_and_is_unchanged(server):
    image = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)
    with Relay(server.address) as relay, server.connect(IMAGE, via=relay.address) as client:
        assert relay.bytes_up < 2000
        episode, before = client.start_episode(), relay.bytes_up
        episode.act(image)
        assert image.nbytes == 21_168 < relay.bytes_up - before < 21_600
    assert data_equivalence(server.rows[0].observation, image, exact=True)


def test_actions_are_members_of_the_declared_space(server):
    space = spaces.Dict(
        [("z", spaces.MultiDiscrete([3, 4], np.int8)), ("a", spaces.Box(300, 500, (2,)))]
    )
    with server.connect(action_space=space) as client:
        action = client.start_episode().act(ZEROS)
    assert action in space
    assert action["z"].dtype == np.int8
    assert {k: v.tolist() for k, v in action.items()} == {
        k: v.tolist() for k, v in server.rows[0].action.items()
    }


def test_masks_are_checked_and_reach_the_right_leaf(server):
    space = spaces.Dict([("z", CHOICE), ("m", spaces.MultiDiscrete([2, 3])), ("a", VECTOR)])
    bad_masks = [
        ({"z": [0, 0, 0]}, 'mask["z"]: no action is legal'),
        ({"m": [1, 1, 0, 0, 0]}, 'mask["m"]: no action is legal'),
        ({"z": [1, 1]}, 'mask["z"]: expected 3 flags'),
        ({"z": [1, 0, -np.inf]}, 'mask["z"]: expected 1 (legal) or 0 (illegal), got -inf'),
        ({"a": [1] * 4}, "only Discrete and MultiDiscrete actions take a mask"),
        ({"zz": [1] * 3}, 'no "zz". Did you mean "z"?'),
        ([1, 1, 1], "mask: expected a mapping"),
    ]
    with server.connect(action_space=space) as client:
        episodes = [client.start_episode() for _ in range(2)]
        for mask, message in bad_masks:
            with pytest.raises(InvalidData, match=re.escape(message)):
                episodes[0].act(ZEROS, mask=mask)
        mask = {"z": [True, False, True], "m": (np.array([0, 1]), np.array([1, 0, 0]))}
        client.act(episodes, [ZEROS, ZEROS], masks=[mask, None])
    assert [row.mask for row in server.rows] == [
        [None, [0, 1, 1, 0, 0], [1, 0, 1]],
        [None, [1] * 5, [1] * 3],
    ]


def wide(high):
    return spaces.Box(np.zeros(2000), np.r_[np.arange(1000), high, np.arange(999)], dtype=float)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (VECTOR, spaces.Box(-10, 10, (5,)), "observation_space: expected Box(-10.0, 10.0, (4,)"),
        (VECTOR, spaces.Box(-10, 10, (4,), float), "got Box(-10.0, 10.0, (4,), float64)"),
        (CHOICE, spaces.Discrete(3, start=1), "expected Discrete(3), got Discrete(3, start=1)"),
        (wide(1), wide(2), "space[1000]: expected the bounds [0.0, 1.0], got [0.0, 2.0]"),
        (ROBOT, spaces.Dict(ENTRIES[:2]), 'observation_space["speed"]: expected Box'),
        (spaces.Dict({"图" * 3000: CHOICE}), spaces.Dict({"图" * 3000: VECTOR}), 'space["图图'),
    ],
    ids=["shape", "dtype", "start", "one bound", "key", "long key"],
)
def test_a_second_simulator_with_other_spaces_is_refused(server, first, second, message):
    with server.connect(first) as client:
        with pytest.raises(InvalidData, match=re.escape(message)):
            server.connect(second)
        assert client.start_episode().act(first.sample()) in CHOICE


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(a=spaces.Text(5)), 'observation_space["a"]: Text is not supported. Use'),
        (spaces.Sequence(CHOICE), "Sequence is not supported"),
        (spaces.Dict(), "an empty Dict"),
        (spaces.Dict({1: CHOICE}), "expected keys that are text, got 1"),
        (spaces.Box(0, 1, (0,)), "sizes above 0"),
    ],
)
def test_an_unsupported_space_is_named_and_fixes_nothing(server, space, message):
    with pytest.raises(InvalidData, match=re.escape(message)):
        server.connect(space)
    assert server.hub.declaration is None
