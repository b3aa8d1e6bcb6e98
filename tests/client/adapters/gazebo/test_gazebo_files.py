"""Reading a world and preparing it for Gazebo. None of this needs Gazebo."""

import re

import pytest

from bridge_client.adapters.gazebo import prepared_world
from bridge_client.adapters.gazebo.command import read_spec
from bridge_client.adapters.gazebo.prepared_world import Plan
from bridge_client.adapters.gazebo.task_class.task import named_in
from bridge_client.adapters.gazebo.world_file import model_files
from bridge_client.adapters.gazebo.world_file.grid import Extent
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.errors import TaskError
from tests.client.adapters.gazebo.support import PACE, RAIL, SIMS, edited, lab, system

TASK = "step: 0.025\nhorizon: 9\nobserve: [{position: robot}]\nact: [{force: body, max: 1}]\n"


def draw(world, plan=None, task=None, **choices):
    folder = world.parent / "staged"
    if task is not None:
        world.with_name("task.yaml").write_text(task)
    spec = read_spec(world, task and world.with_name("task.yaml"), folder, {})
    launch = prepared_world.Launch(str(world), spec, **choices)
    return prepared_world.prepare(launch, folder, plan or Plan(), named_in(spec))


@pytest.fixture
def robot(tmp_path):
    (tmp_path / "robot.sdf").write_text(
        '<sdf version="1.9"><model name="any"><link name="body">'
        "<inertial><mass>2</mass><inertia><ixx>0.5</ixx></inertia></inertial>"
        '<collision name="shell"/></link></model></sdf>'
    )
    return tmp_path / "robot.sdf"


def systems(plan):
    return [
        p.get("name").rpartition("::")[2] for p in xml_tree.read(plan.world_file).iter("plugin")
    ]


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("<obsreve/>", 'Did you mean "observe"?'),
        ('<observe sensor="lidra"/>', 'Did you mean "lidar"? The world has: sled::body::imu,'),
        ('<observe sensor="altimeter"/>', 'is of type "altimeter". A task can read: camera'),
        ('<copies shared="wal">2</copies>', 'Did you mean "wall"?'),
        ("<python>no_such_module:Task</python>", 'no module "no_such_module"'),
        ("<python>os:getcwd</python>", "expected a subclass of"),
    ],
)
def test_a_wrong_task_is_refused_with_its_line(tmp_path, element, message):
    with pytest.raises(TaskError, match=r"lab\.sdf:5: ") as refusal:
        draw(lab(tmp_path, RAIL + element))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("pace", "task", "message"),
    [
        ("<horizon>5</horizon>", RAIL, "needs a <control_rate>"),
        (PACE.replace("10", "30"), RAIL, "ticks of 0.01 s, not 3.333. Use 33.3333"),
        (PACE, '<act joint_force="rail" max="1"/>', "needs an <observe>"),
        (PACE, '<observe joint_position="rail"/>', "needs an <act>"),
    ],
)
def test_an_incomplete_task_is_refused(tmp_path, pace, task, message):
    with pytest.raises(TaskError, match=re.escape(message)):
        draw(lab(tmp_path, task, pace=pace))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("bridge:task", "bridge:tsak"), "expected one <bridge:task>"),
        (("</world>", "</wrold>"), "not valid XML: mismatched tag"),
        (("box.sdf", "crate.sdf"), "Add its folder to GZ_SIM_RESOURCE_PATH"),
        ((f"{SIMS}/models/box.sdf", "pusher.sdf"), "includes itself"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(tmp_path, change, message):
    with pytest.raises(TaskError, match=rf"pusher\.sdf:\d+: .*{message}"):
        draw(edited(tmp_path, "pusher.sdf", change))


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("A cart", "Un vélo").encode("latin-1"),
        lambda text: ("\n  " + text.replace("A cart", "--gui -- A cart")).encode(),
        lambda text: text.replace(' xmlns:bridge="urn:rllib-bridge"', "").encode(),
        lambda text: text.replace('"sun"', '"sun & moon"').encode(),
        lambda text: text.replace(">500<", ">\n  5e2\n<").encode(),
    ],
)
def test_files_are_read_as_leniently_as_gazebo_reads_them(tmp_path, respell):
    world = tmp_path / "cartpole.sdf"
    world.write_bytes(respell((SIMS / "cartpole.sdf").read_text()))
    plan = draw(world)
    assert (plan.tick_s, plan.ticks, plan.spec.horizon) == (0.004, 5, 500)


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1", "windows-1252"])
def test_a_file_is_read_in_the_encoding_that_it_declares(encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>\n<model name="vélo"/>'
    assert xml_tree.parse(text.encode(encoding), "w.sdf").get("name") == "vélo"


@pytest.mark.parametrize("declared", ["UTF-8", "UTF-16", "Shift_JIS", "unheard-of"])
def test_a_file_in_another_encoding_than_it_declares_is_refused(declared):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<model name="vélo"/>'
    with pytest.raises(TaskError, match=r"w.sdf:\d: .* Save it as UTF-8"):
        xml_tree.parse(text.encode("latin-1"), "w.sdf")


def test_only_the_needed_systems_and_cameras_are_loaded(tmp_path):
    viewer = '<plugin filename="x" name="gz::sim::systems::SceneBroadcaster"/></world>'
    plain = draw(edited(tmp_path, "pusher.sdf", ("</world>", viewer)))
    assert systems(plain) == ["Physics"]
    assert not any("<sensor" in file.read_text() for file in plain.world_file.parent.rglob("*.sdf"))
    camera = draw(edited(tmp_path, "pusher_camera.sdf"), gui=True)
    assert systems(camera) == ["Physics", "Sensors", "SceneBroadcaster", "UserCommands"]


def test_a_model_folder_is_found_beside_the_world_and_keeps_its_meshes(tmp_path):
    folder = tmp_path / "models" / "crate"
    (folder / "meshes").mkdir(parents=True)
    (folder / "meshes" / "crate.obj").touch()
    (folder / "model.config").write_text(
        '<model><sdf version="1.9">old.sdf</sdf><sdf version="1.10">new.sdf</sdf></model>'
    )
    (folder / "new.sdf").write_text(
        '<sdf version="1.10"><model name="box"><link name="l"><visual name="v"><geometry><mesh>'
        "<uri>meshes/crate.obj</uri></mesh></geometry></visual></link></model></sdf>"
    )
    plan = draw(edited(tmp_path, "pusher.sdf", (f"{SIMS}/models/box.sdf", "model://crate")))
    (staged,) = plan.world_file.parent.rglob("new.sdf")
    assert xml_tree.read(staged).findtext(".//mesh/uri") == str(folder / "meshes" / "crate.obj")


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("model.config", '<author>R&D, Zoë <zoe@lab></author><sdf version="1.9">a.sdf</sdf>'),
        ("model.config", '<sdf version="1.9">a.sdf</sdf><sdf version="2.0">b.sdf</sdf>'),
        ("model.config", "<!-- <sdf version='1.9'>b.sdf</sdf> --><sdf>\n a.sdf\n</sdf>"),
        ("manifest.xml", "<sdf version='1.4'>b.sdf</sdf><sdf version='1.5'>a.sdf</sdf>"),
    ],
)
def test_a_model_config_need_not_be_strict_xml(tmp_path, file, config):
    (tmp_path / file).write_bytes(f"<model><name>m</name>{config}</model>".encode("latin-1"))
    assert model_files.model_file(tmp_path) == tmp_path / "a.sdf"


def test_gazebos_controller_is_dropped_only_from_driven_joints(tmp_path):
    plugins = system("JointController", "<joint_name>slider</joint_name>")
    plugins += system("ApplyJointForce", "<joint_name>hinge</joint_name>")
    world = edited(tmp_path, "cartpole.sdf", ("</model>", plugins + "</model>"))
    plan = draw(world, Plan(claimed={"cartpole::slider"}))
    assert systems(plan) == ["ApplyJointForce", "Physics"]
    assert "left out JointController" in plan.notes[0]


@pytest.mark.parametrize(
    ("contact", "message"),
    [
        ("<collision>shel</collision>", 'Did you mean "shell"? Its link has: shell.'),
        ("", "needs a <contact><collision>"),
    ],
)
def test_a_contact_sensor_that_could_feel_nothing_is_refused(tmp_path, contact, message):
    world = lab(tmp_path, RAIL + '<observe sensor="bumper"/>')
    world.write_text(world.read_text().replace("<collision>shell</collision>", contact))
    with pytest.raises(TaskError, match=r"lab\.sdf:20: .*" + re.escape(message)):
        draw(world)


def test_copies_share_the_floors_plane(tmp_path):
    plan = draw(edited(tmp_path, "pusher.sdf"), Plan(together=True), copies=3)
    assert [site.origin for site in plan.sites] == [(0, 0, 0), (100, 0, 0), (0, 100, 0)]
    assert list(plan.sites[2].names) == ["floor", "robot", "box", "goal"]
    files = plan.world_file.parent.rglob("floor.sdf")
    assert sum(len(xml_tree.read(file).findall(".//collision")) for file in files) == 1


@pytest.mark.parametrize(("written", "spacing"), [(40, 40), (12, 138)])
def test_copies_stand_beyond_each_others_size_and_sight(tmp_path, written, spacing):
    task = f'{RAIL}<observe sensor="lidar"/><copies spacing="{written}">2</copies>'
    plan = draw(lab(tmp_path, task), Plan(together=True, extent=Extent(radius=15)))
    assert plan.sites[1].origin == (spacing, 0, 0)
    assert len(plan.notes) == (written != spacing)


@pytest.mark.parametrize(("settings", "models"), [("{}", 2), ("{floor: false}", 1)])
def test_a_robot_alone_gets_a_floor_and_a_tick_that_divides_the_step(robot, settings, models):
    plan = draw(robot, Plan(together=True), f"{TASK}gazebo: {settings}", copies=2)
    assert list(plan.sites[1].names) == ["floor", "robot"][-models:]
    assert (plan.tick_s, plan.ticks) == (pytest.approx(0.025 / 13), 13)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (None, "is a robot, and has no task. Give it one with --task"),
        ("gazebo: {tick: 0.01}", "task.yaml:1: step: .* ticks of 0.01 s, not 2.5. Use 0.02,"),
        ("gazebo: {tik: 0.005}", 'task.yaml:5: .*Did you mean "tick"'),
        ("gazebo: {base: bolted}", "task.yaml:5: .*expected one of fixed, free"),
        ("gazebo: {args: {size: 2}}", "task.yaml:5: .* has no macros"),
        ("randomize: [{mass: body, add: -3}]", '"robot::body" cannot go from 2 to -1 kg'),
    ],
)
def test_a_wrong_setting_for_a_robot_is_refused(robot, more, message):
    with pytest.raises(TaskError, match=message):
        draw(robot, task=more and TASK + more)


def test_a_world_takes_a_task_file_but_no_setting_for_a_robot_alone(tmp_path):
    assert draw(lab(tmp_path, RAIL), task=TASK + "gazebo: {tick: 0.005}").ticks == 5
    with pytest.raises(TaskError, match="base is for a robot alone"):
        draw(lab(tmp_path, RAIL), task=TASK + "gazebo: {base: fixed}")


def test_each_copy_draws_its_own_mass_and_friction(robot):
    task = TASK + "randomize: [{mass: '*dy', scale: [1, 2]}, {friction: body, value: [3, 4]}]"

    def drawn(seed):
        plan = draw(robot, Plan(together=True), task, copies=3, seed=seed)
        files = sorted(plan.world_file.parent.rglob("robot.sdf"))
        tags = ("mass", "ixx", "iyy", "mu", "mu2")
        return [tuple(float(xml_tree.read(f).findtext(f".//{t}")) for t in tags) for f in files]

    assert len(set(drawn(0) + drawn(0) + drawn(1))) == 6
    assert len(set(drawn(None))) == 1
    for mass, ixx, iyy, mu, mu2 in drawn(0):
        assert (mass, 2 * ixx) == pytest.approx((2 * iyy, iyy))
        assert 2 < mass < 4
        assert 3 < mu == mu2 < 4
