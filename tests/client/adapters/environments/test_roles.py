"""Which agents share a role."""

import pytest
from gymnasium import spaces

from bridge_client import InvalidData
from bridge_client.adapters.environments.multi_agent.roles import AgentRoles
from bridge_client.wire.declaration import Declaration, Role

GRID = dict.fromkeys((column + str(row) for column in "ABCD" for row in range(4)), 2)


def role(choices):
    return Role(spaces.Discrete(2), spaces.Discrete(choices))


def roles_of(choices, chosen=()):
    return AgentRoles({agent: role(count) for agent, count in choices.items()}, chosen)


@pytest.mark.parametrize(
    ("choices", "roles"),
    [
        ({"adversary_0": 2, "adversary_1": 2, "agent_0": 3}, ["adversary", "adversary", "agent"]),
        ({"red_0": 2, "red_1": 3, "blue-10": 2}, ["red_0", "red_1", "blue"]),
        ({"speaker": 2, "car1": 2, "car2": 2}, ["speaker", "car", "car"]),
        ({0: 2, 1: 2}, ["agent", "agent"]),
        ({0: 2, 1: 3}, ["0", "1"]),
        ({"a_1_0": 4, "a_1": 2, "a_2": 3}, ["a_1_0", "a_1", "a_2"]),
        (GRID, ["agent"] * 16),
        ({"A0": 2, "A1": 3, "B0": 2, "B1": 3}, ["like_A0", "like_A1"] * 2),
        ({"light_A0": 2, "light_B0": 2, "light_1_2": 2}, ["light"] * 3),
        ({"team_a_0": 2, "team_b_0": 2}, ["team_a", "team_b"]),
        ({"p1": 2, "p2": 2}, ["p", "p"]),
        ({"a0": 2, "a1": 2, "b0": 3}, ["a", "a", "b"]),
        ({"arm_l1": 2, "arm_l2": 2, "arm_r1": 3, "arm_r2": 3}, ["arm_l"] * 2 + ["arm_r"] * 2),
        ({"team_0_0": 2, "team_0_1": 2}, ["team_0", "team_0"]),
        ({(0, 0): 2, (0, 1): 2}, ["agent", "agent"]),
    ],
)
def test_agents_of_one_kind_with_equal_spaces_share_a_role(choices, roles):
    found = roles_of(choices)
    assert [found.role(agent, role(count)) for agent, count in choices.items()] == roles
    assert found.roles.keys() == set(roles)


def test_patterns_choose_roles_and_the_sharing_is_said():
    described = roles_of(GRID, [("west", "A*"), ("south", "?0")]).describe()
    assert "agent (B1, B2, B3, C1, C2, C3 and 3 more), south (B0, C0, D0), west (A0" in described


def test_a_policy_for_other_roles_names_the_flag_that_gives_them():
    def declared(chosen=()):
        return Declaration(roles_of(GRID, chosen).roles, multi_agent=True)

    trained = Declaration(dict.fromkeys("ABCD", role(2)), multi_agent=True)
    with pytest.raises(InvalidData, match=r"roles \['A', 'B', 'C', 'D'\].* --role NAME=PATTERN"):
        trained.require_playable(declared())
    trained.require_playable(declared([(column, f"{column}*") for column in "ABCD"]))


def test_a_chosen_name_is_kept():
    assert list(roles_of({"p1": 2, "p2": 2}, [("pair", "p*")]).roles) == ["pair"]


def test_a_newcomer_joins_those_of_its_kind_and_spaces():
    roles = roles_of({"car_0": 2, "car_1": 3})
    assert roles.role("car_9", role(3)) == "car_1"
    for agent, choices in (("car_9", 4), ("bus_0", 2)):
        with pytest.raises(InvalidData, match="List it in the environment's possible_agents"):
            roles.role(agent, role(choices))
