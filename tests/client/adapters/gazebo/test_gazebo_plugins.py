"""Plugins that drive the task's joints, and plugins that no list knows."""

import pytest
from pytest import approx  # noqa: PT013

from tests.client.adapters.gazebo.support import play_steadily, slider, system, write_world

PUSHER = """
import gz.math, sdformat
from gz.sim import Joint, Model

class Pusher:
    "From its 151st tick on, or from the one that it is told, it pushes joints with 1 N."

    def configure(self, entity, settings, ecm, events):
        names = [settings.get_string(tag) for tag in ("one", "two") if settings.has_element(tag)]
        model = Model(entity)
        self.joints = [Joint(model.joint_by_name(ecm, name)) for name in names or ["rail"]]
        self.wait = int(settings.get_string("wait")) if settings.has_element("wait") else 150
        self.ticks = 0

    def pre_update(self, info, ecm):
        self.ticks += 1
        if self.ticks > self.wait:
            for joint in self.joints:
                joint.set_force(ecm, [1.0])

def get_system():
    return Pusher()
"""
RESTARTS = """
Pusher.reset = lambda self, info, ecm: setattr(self, "ticks", 0)
"""
CRASHES = """
import os
Pusher.reset = lambda self, info, ecm: os._exit(1)
"""
SECOND_JOINT = """<link name="rider"/><joint name="second" type="prismatic">
  <parent>world</parent><child>rider</child><axis><xyz>{}</xyz></axis></joint>"""


@pytest.fixture
def pusher(gazebo, tmp_path, monkeypatch):
    monkeypatch.setenv("GZ_SIM_SYSTEM_PLUGIN_PATH", str(tmp_path))

    def write(settings="", more=""):
        (tmp_path / "pusher.py").write_text(PUSHER + more)
        return system("PythonSystemLoader", f"<module_name>pusher</module_name>{settings}")

    return write


@pytest.mark.parametrize(
    ("more", "copies", "way"),
    [
        ("", 1, 'each episode gets a new process, which is slow: after a reset, the link "timed::'),
        (RESTARTS, 2, "each copy gets a process of its own: PythonSystemLoader ("),
        (CRASHES, 1, "a new process, which is slow: Gazebo crashed in the probe of a reset"),
    ],
    ids=["keeps its count", "restarts its count", "crashes"],
)
def test_a_plugin_that_counts_ticks_starts_afresh_in_each_episode(
    pusher, tmp_path, more, copies, way
):
    content = slider("own", 0) + slider("timed", 2, more=pusher(more=more))
    world = write_world(tmp_path, '<act joint_force="own::rail" max="1"/>', content)
    readings = {"speed": 'world.joint_velocity("timed::rail")'}
    played = play_steadily(world, "pass", readings, copies)
    assert way in played.output
    assert ("each episode" in played.output) == (more != RESTARTS)
    assert len(played.episodes) >= 2 * copies
    for episode in played.episodes:
        assert episode["speed"][[14, 20]] == approx([0, 0.51], abs=1e-9)
    # The Task goes on counting, in whatever process.
    assert max(played.numbers) > min(played.numbers)


def test_each_driver_steps_aside_for_the_tasks_joint_alone(pusher, tmp_path):
    (tmp_path / "shipped.urdf").write_text(
        f"""<robot name="shipped"><link name="world"/>
        <link name="cube"><inertial><mass value="1"/>
          <inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial></link>
        <joint name="rail" type="prismatic"><parent link="world"/><child link="cube"/>
          <axis xyz="1 0 0"/><limit lower="-5" upper="5" effort="500" velocity="5"/></joint>
        <gazebo>{system("JointPositionController", "<joint_name>rail</joint_name>")}</gazebo>
        </robot>"""
    )
    gains = "".join(
        f"<position_{term}_gain>{gain}</position_{term}_gain>"
        for term, gain in (("p", 5), ("d", 1), ("p", 490), ("d", 30))
    )
    upright, level = SECOND_JOINT.format("0 0 1"), SECOND_JOINT.format("1 0 0")
    wheels = "<left_joint>rail</left_joint><right_joint>second</right_joint>"
    stranger = pusher("<one>rail</one><two>second</two><wait>0</wait>", RESTARTS)
    content = "<include><uri>shipped.urdf</uri></include>"
    content += slider("paced", 2, more=system("JointController", "<joint_name>rail</joint_name>"))
    content += slider("traced", 4, more=upright + system("JointTrajectoryController", gains))
    content += slider("wheeled", 6, more=upright + system("DiffDrive", wheels))
    content += slider("odd", 8, more=level + stranger)
    task = '<act joint_velocity="shipped::rail traced::rail wheeled::rail odd::rail" max="1"/>'
    act = 'super().act(world, [1] * 4); world.set_joint_velocity("paced::rail", 1)'
    models = ("shipped", "paced", "traced", "wheeled", "odd")
    readings = {name: f'world.joint_velocity("{name}::rail")' for name in models}
    readings |= {f"{name} 2": f'world.joint_position("{name}::second")' for name in models[2:]}
    played = play_steadily(write_world(tmp_path, task, content), act, readings)
    assert len(played.episodes) >= 2, played.output
    assert "JointTrajectoryController leaves traced::rail to the task" in played.output
    for episode in played.episodes:
        assert [episode[name][-1] for name in models] == approx([1] * 5)
        # Its own gain holds 9.8 N, the wheel is braked, and 1 N has pushed for 2 s.
        others = [episode[f"{name} 2"][-1] for name in models[2:]]
        assert others == approx([-0.02, 0, 2.03], abs=2e-3)


def test_a_driver_that_cannot_step_aside_is_refused_by_name(pusher, tmp_path):
    content = slider("sled", 0, more=pusher("<wait>190</wait>"))  # late in the episode
    world = write_world(tmp_path, '<act joint_velocity="rail" max="1"/>', content)
    output = play_steadily(world, "super().act(world, action)", {}).output
    assert "sled::rail: a plugin applies a force here without naming the joint" in output
    assert "remove the plugin: PythonSystemLoader (" in output
