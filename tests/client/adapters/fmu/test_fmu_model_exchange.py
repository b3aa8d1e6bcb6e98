"""Units with no solver of their own, against the exact flight of a ball."""

import pytest

from tests.client.adapters.fmu import units


@pytest.fixture(scope="module", params=[2, 3])
def ball(request, tmp_path_factory):
    version = request.param
    return units.build_c("ball", f"ball{version}.xml", version, tmp_path_factory.mktemp("ball"))


@pytest.fixture
def ball_env(ball, task_file, open_env):
    task = {"act": "thrust", "observe": "[height, speed, ticks]", "reward": "{constant: 1}"}
    return lambda **changes: open_env(ball, task_file(**{**task, **changes}))


def test_the_ball_bounces_and_follows_its_thruster(ball_env, caplog):
    env = ball_env(step="0.6")
    # It lands after 1 s at 10 m/s, and leaves at 5 m/s. The ticks fall on the ends of steps too.
    flight = [(0, [3.2, -6, 2]), (0, [0.8, 3, 4]), (20, [4.4, 9, 6]), (10, [9.8, 9, 8])]
    for _ in range(2):
        assert env.reset()[0].tolist() == [5, 0, 0]
        for thrust, expected in flight:
            assert env.step([thrust])[0] == pytest.approx(expected, abs=1e-4)
    assert not caplog.messages


def test_a_unit_may_end_its_simulation_in_an_event(ball_env):
    env = ball_env(reset="{last_tick: 2}")
    env.reset()
    assert not env.step([0])[2]
    observation, _, terminated, _, info = env.step([0])
    assert (terminated, info["stats"]["solver_failure"]) == (True, False)
    assert observation == pytest.approx([3.2, -6, 2], abs=1e-4)


def test_an_error_inside_the_solver_fails_the_step_with_the_units_reason(ball_env, caplog):
    env = ball_env(reset="{ceiling: 6.26}")
    for _ in range(2):
        env.reset()
        # The solver must not look beyond this step, which ends just below the ceiling.
        assert env.step([20])[0] == pytest.approx([6.25, 5, 1], abs=1e-4)
        assert env.step([20])[4]["stats"]["solver_failure"]
    assert "It logged: the ball is through the ceiling" in caplog.text
