"""Every simulator that runs tasks gives the values that were worked out by hand.

Each test plays the real command. Its tolerances allow for a tick of 2 ms.
"""

import contextlib
import math
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from bridge_server import BridgeEnv
from tests.client.adapters.fmu import units
from tests.client.adapters.gazebo.support import require_gazebo

RIGS = Path(__file__).parent / "rigs"
G = 9.81
RIG_ACTION = np.float32([7, 1, 1, 1, 0.5, 2, 0.4, 6.5, 0.25, -1, 0.5])
RIG_READINGS = {
    **dict.fromkeys(("rail", "spring", "stiff", "servo", "echo", "latch"), 1),
    **dict.fromkeys(("rail speed", "weak speed", "axle speed", "spindle speed", "pivot speed"), 1),
    **{"pivot": 1, "efforts": 5, "tip": 3, "angles": 3, "gravity": 3, "velocity": 3, "turning": 3},
    **{"imu": 9, "contacts": 2, "forces": 2, "lidar": 3},
}
# The rig's sled as an FMU: 2 kg, and a motor of at most 4 N.
SLED = """
from pythonfmu import Fmi2Causality, Fmi2Slave, Real

class Sled(Fmi2Slave):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.force = self.place = self.speed = 0.0
        self.register_variable(Real("force", causality=Fmi2Causality.input))
        for name in ("place", "speed"):
            self.register_variable(Real(name, causality=Fmi2Causality.output))

    def do_step(self, time, step):
        gain = min(max(self.force, -4), 4) / 2 * step
        self.place += (self.speed + gain / 2) * step
        self.speed += gain
        return True
"""


def open_env(simulator, model, task):
    if simulator == "gazebo":
        require_gazebo()
    else:
        pytest.importorskip({"fmu": "fmpy"}.get(simulator, simulator))
    words = ["bridge-client", simulator, str(model), "--task", str(task)]
    return contextlib.closing(BridgeEnv({"listen": "127.0.0.1:0", "sim": words}))


def episode(env, actions, **reset):
    """Row k has the observation after k steps."""
    return np.array([env.reset(**reset)[0], *(env.step(action)[0] for action in actions)])


@pytest.fixture(scope="module", params=["mujoco", "gazebo"])
def simulator(request):
    return request.param


@pytest.fixture(scope="module")
def rig(simulator):
    """By reading, its steps in an episode that follows another."""
    with open_env(simulator, RIGS / "rig.urdf", RIGS / "rig.yaml") as env:
        episode(env, [-RIG_ACTION] * 3)
        actions = np.tile(RIG_ACTION, (15, 1))
        actions[:3, -1] = -1  # The latch first presses against its limit.
        rows = episode(env, actions)
    parts = np.split(rows, np.cumsum(list(RIG_READINGS.values()))[:-1], axis=1)
    return {name: part.squeeze() for name, part in zip(RIG_READINGS, parts, strict=True)}


@pytest.fixture(scope="module")
def brick(simulator):
    with open_env(simulator, RIGS / "brick.urdf", RIGS / "brick.yaml") as env:
        yield lambda force, **options: episode(env, [np.float32([force])] * 5, options=options)


@pytest.fixture(scope="module")
def crane(simulator):
    world = RIGS / {"gazebo": "crane.sdf", "mujoco": "crane.xml"}[simulator]
    with open_env(simulator, world, RIGS / "crane.yaml") as env:
        yield env


def lifting(speed, grip, steps):
    return [{"continuous": np.float32([speed]), "discrete": grip}] * steps


def test_an_episode_starts_at_rest_in_the_default_pose(rig):
    joints = [rig[name][0] for name in ("rail", "spring", "stiff", "servo", "echo", "pivot")]
    assert joints == approx([0, 0.5, 0, 0, 0.25, 0], abs=1e-3)
    assert [own[0] for name, own in rig.items() if "speed" in name] == approx([0] * 5, abs=1e-6)


def test_a_force_is_held_within_the_joints_limit(rig):
    assert (rig["rail"][10], rig["rail speed"][10]) == approx((1, 2), rel=3e-3)


def test_pd_settles_where_its_drawn_gain_carries_the_weight(rig):
    assert rig["spring"][15] == approx(0.5 + 0.25 - G / (2 * 50), abs=1e-4)


def test_pd_is_held_within_the_tasks_limit(rig):
    assert rig["weak speed"][10] == approx(1 / 0.5, rel=3e-3)


def test_stiff_pd_on_a_light_link_is_stable(rig):
    # Its inertia is negligible, so it closes in with the time constant kd / kp.
    assert rig["stiff"][1:4] == approx(1 - np.exp([-1, -2, -3]), abs=0.01)


def test_pd_leaves_a_limit_that_it_has_pressed_against(rig):
    assert rig["latch"][[3, 15]] == approx([-0.1, 0.5], abs=0.03)


def test_a_position_is_approached_at_its_speed_and_a_mimic_joint_follows(rig):
    assert rig["servo"][[4, 15]] == approx([0.2, 0.4], abs=0.01)
    assert rig["echo"][15] == approx(0.25 - 2 * 0.4, abs=0.01)


def test_a_force_acts_at_its_links_centre_of_mass_and_turns_with_it(rig):
    # The bob has 3 kg at 2 m, and three times its moment of 0.5. The hub adds 0.5.
    assert rig["axle speed"][15] == approx(1.5 * 6.5 * 2 / (3 * 4 + 1.5 + 0.5), rel=3e-3)


def test_a_torque_turns_its_link(rig):
    assert rig["spindle speed"][10] == approx(0.25 / 0.5, rel=3e-3)


def test_each_motor_reports_its_effort(rig):
    # The hoist lifts 1 kg, against a damping of 2 at 0.5 m/s. The axle has no motor.
    assert rig["efforts"][15] == approx([4, G, 1, G + 1, 0], abs=0.02)


def test_a_link_on_a_fixed_joint_has_its_own_pose_and_velocity(rig):
    assert (angle := rig["pivot"][5]) == approx(1, abs=0.02)
    assert rig["pivot speed"][5] == approx(2, abs=1e-3)
    assert rig["tip"][5] == approx([math.cos(angle), 10 + math.sin(angle), 1], abs=1e-4)
    assert rig["angles"][5] == approx([math.pi / 2, 0, angle], abs=1e-4)
    assert rig["gravity"][5] == approx([0, -1, 0], abs=1e-4)
    assert rig["velocity"][5] == approx([0, 0, -2], abs=1e-2)
    assert rig["turning"][5] == approx([0, 2, 0], abs=1e-2)


def test_an_imu_feels_gravity_and_the_turn(rig):
    expected = [math.pi / 2, 0, rig["pivot"][5], 0, 2, 0, -4, G, 0]
    assert rig["imu"][5] == approx(expected, abs=0.02)


def test_contacts_belong_to_the_urdfs_own_links_and_bear_what_pd_presses_with(rig):
    assert list(rig["contacts"][15]) == [0, 1]
    assert rig["forces"][15] == approx([0, 0.1 * G + 200 * 0.1], rel=0.02)


def test_a_lidars_sector_gives_its_nearest_range(rig):
    # The sectors at the sides begin at 0.4 rad, which meets the wall within 2.36 m of it.
    assert rig["lidar"][0] == approx([6, 3, 6], abs=0.02)
    slant = 2 / math.cos(0.4)
    assert rig["lidar"][10] == approx([slant, 2, slant], abs=0.02)


def test_a_body_falls_from_where_it_was_placed_and_a_push_changes_its_velocity(brick):
    seen = brick(0, height=5, yaw=2, kick=1.5)
    assert seen[0, :6] == approx([1, 2, 5, 0, 0, 2], abs=1e-3)
    assert seen[5, 2] == approx(5 - G * 0.5**2 / 2, abs=0.02)
    assert seen[5, 6:] == approx([0, 1.5, -G * 0.5, 0, 0], abs=0.025)
    assert seen[3, 7] == approx(0, abs=1e-6)


def test_the_drawn_friction_holds_and_then_brakes_the_drawn_mass(brick):
    held, sliding = brick(12)[5], brick(24)
    assert (held[6], *held[9:]) == approx((0, 1, math.hypot(12, 3 * G)), rel=0.01, abs=0.01)
    # Friction takes half of the floor's impulse. MuJoCo's floor also makes a sliding body hop.
    forward, _, upward = sliding[5, 6:9]
    assert forward == approx(24 / 3 * 0.5 - 0.5 * (G * 0.5 + upward), rel=0.02)


def test_an_attached_model_is_carried_and_weighs_until_it_is_let_go(crane):
    seen = episode(crane, lifting(0.5, 1, 10) + lifting(0, 1, 2) + lifting(0, 0, 2))
    assert seen[10, :2] == approx([0.6, 3 * G], rel=0.02)
    assert seen[14, :2] == approx([0.6 - G * 0.2**2 / 2, G], rel=0.03)


def test_a_reset_lets_go_and_a_model_out_of_reach_is_not_attached(crane):
    episode(crane, lifting(1, 1, 3))
    seen = episode(crane, lifting(1, 0, 2) + lifting(1, 1, 3))
    assert seen[:, 0] == approx(0.1, abs=2e-3)


def test_a_start_keeps_clear_of_an_obstacle(crane):
    places = np.array([crane.reset(seed=seed)[0][2] for seed in range(25)])
    # The fence reaches from 3.5 to 5.5.
    assert np.abs(places - 4.5).min() == approx(1.35, abs=0.05)
    assert places.min() < 4.5 < places.max()


@pytest.mark.parametrize("simulator", ["mujoco", "gazebo", "fmu"], scope="module")
def test_one_task_gives_one_episode_in_every_simulator(simulator, tmp_path):
    model, act, place = RIGS / "rig.urdf", "joint_force: rail", "joint_position: rail"
    if simulator == "fmu":
        pytest.importorskip("pythonfmu")
        (tmp_path / "sled.py").write_text(SLED)
        model = units.build_python(tmp_path / "sled.py", tmp_path)
        act, place = "variable: force", "variable: place"
    (tmp_path / "task.yaml").write_text(
        f"""
        step: 0.5
        horizon: 9
        gazebo: {{base: fixed}}
        mujoco: {{base: fixed, tick: 0.002}}
        set_point: {{goal: 1}}
        act: [{{{act}, min: -4, max: 4, delay: 1}}]
        observe: [{{{place}, from: goal, history: 2}}]
        reward: [{{{place}, target: goal, shape: square, weight: -1}}, {{action_rate: abs}}]
        success: [{{{place}, above: 1.5, reward: 10}}]"""
    )
    with open_env(simulator, model, tmp_path / "task.yaml") as env:
        env.reset()
        # The first action holds for two steps, so the sled comes to 0.25, 1 and 1.75 m.
        steps = [env.step(np.float32([force])) for force in (4, -4, -4)]
    seen, rewards, terminated, *_ = zip(*steps, strict=True)
    assert np.array(seen) == approx(np.array([[-0.75, -1], [0, -0.75], [0.75, 0]]), abs=5e-3)
    assert rewards == approx([-0.5625, 8, 10 - 0.5625], abs=0.01)
    assert terminated == (False, False, True)
