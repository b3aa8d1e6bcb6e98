"""Reading a world and preparing it for Gazebo. None of this needs Gazebo."""

import re

import pytest

from bridge_client.adapters.gazebo import prepared_world
from bridge_client.adapters.gazebo.prepared_world import Plan
from bridge_client.adapters.gazebo.tasks.rules import Rules
from bridge_client.adapters.gazebo.world_file import model_files
from bridge_client.adapters.gazebo.world_file.grid import Extent
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.errors import TaskError
from tests.client.adapters.gazebo.support import PACE, RAIL, SIMS, edited, lab, system
from tests.support.processes import ROOT


def draw(world, plan=None, **choices):
    launch = prepared_world.Launch(str(world), **choices)
    return prepared_world.prepare(launch, world.parent / "staged", plan or Plan())


def systems(plan):
    return [
        p.get("name").rpartition("::")[2] for p in xml_tree.read(plan.world_file).iter("plugin")
    ]


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("<obsreve/>", 'Did you mean "observe"?'),
        ('<observe postion="ball"/>', 'Did you mean "position"?'),
        ('<observe position="ball" fram="sled"/>', 'unexpected attribute "fram". Did you mean'),
        ('<observe position="ball" orientation="ball"/>', "expected exactly one of"),
        ('<observe position="ball" axes="xy"/>', 'expected some of "x y z", got "xy"'),
        ('<observe position="ball" scale="0,5"/>', "expected finite numbers such as -0.5"),
        ('<observe position="ball" scale="nan"/>', "expected finite numbers"),
        ('<observe position="ball" scale="1_0"/>', "expected finite numbers"),
        ('<observe position="ball">sled</observe>', 'unexpected text "sled"'),
        ('<observe position="ball"><frame>sled</frame></observe>', "not allowed in <observe>"),
        ('<observe distance="ball"/>', "expected 2 values"),
        ('<observe sensor="lidra"/>', 'Did you mean "lidar"? The world has: sled::body::imu,'),
        ('<observe sensor="altimeter"/>', 'is of type "altimeter". A task can read: camera'),
        ('<act joint_force="shoulder"/>', 'needs the attribute "max"'),
        ('<act joint_force="shoulder" max="1 2"/>', "expected 1 number"),
        ('<act joint_force="shoulder" min="2" max="1"/>', "expected min below max"),
        ('<act diff_drive="a b" max="1"/>', 'needs the attribute "radius"'),
        ('<reset model="ball" x="2 1"/>', "a low and a high one"),
        ('<reset model="ball" x="$reach"/>', 'no option "reach"'),
        ('<reset model="ball" around="sled" x="1"/>', 'unexpected attribute "x"'),
        ('<success distance="ball sled"/>', "exactly one of below, above, within, outside"),
        ('<failure joint_position="rail" outside="1 -1"/>', "the low number first"),
        ('<reward action="squared"/>', "expected one of linear, abs, square"),
        ('<point name="p" at="p"/>', "must come before"),
        ("<horizon>5</horizon>", "only once"),
        ("<copies>2.5</copies>", "expected a whole number"),
        ('<copies shared="wal">2</copies>', 'Did you mean "wall"?'),
        ('<agent name="a"/>', "belongs inside an <agent>"),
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
    assert (plan.tick_s, plan.ticks, Rules(plan.task).horizon) == (0.004, 5, 500)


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


@pytest.mark.parametrize("page", ["gazebo.md", "gazebo-tutorial.md"])
def test_the_tasks_in_the_docs_parse(page):
    blocks = re.findall(r"```xml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        if "<bridge:task>" not in block:
            block = f"<bridge:task>{PACE}{block}</bridge:task>"
        (task,) = xml_tree.parse(f"<page>{block}</page>".encode(), page).iter("bridge:task")
        assert Rules(task).horizon > 0
