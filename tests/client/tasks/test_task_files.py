"""YAML and SDF say the same, and a wrong entry is refused by its line."""

import pytest

from bridge_client import BridgeError
from bridge_client.adapters.robot_files import xml_tree
from bridge_client.tasks.env import TaskEnv
from bridge_client.tasks.spec import Spec
from tests.client.tasks.one_copy import OneCopy
from tests.client.tasks.puppet import Puppet


def from_sdf(elements):
    text = f"""<task><control_rate>10</control_rate><horizon>4</horizon>
      <act joint_force="FL_hip" max="10"/><observe joint_position="FL_hip"/>
      {elements}</task>"""
    return TaskEnv(Spec(xml_tree.parse(text.encode(), "world.sdf")), Puppet())


def test_sdf_has_the_same_words(one):
    sdf = from_sdf("""
      <option name="top">1 2</option><default_pose name="*_hip">0.5</default_pose>
      <set_point name="vx" every="2">$top</set_point><reward_scale>2</reward_scale>
      <observe variable="vx time" noise="0.1"/><reset joint="FL_hip" offset="0 1"/>
      <reward name="pose" joint_position="F?_hip" target="default" while="vx"/>""")
    yaml, puppet = one(
        option="{top: [1, 2]}",
        default_pose="{'*_hip': 0.5}",
        set_point="{vx: {value: $top, every: 2}}",
        reward_scale="2",
        observe="[{joint_position: FL_hip}, {variable: [vx, time], noise: 0.1}]",
        reset="{joint: FL_hip, offset: [0, 1]}",
        reward="{name: pose, joint_position: 'F?_hip', target: default, while: vx}",
    )
    played = [
        repr([env.declared, env.reset(3), *(env.step([1]) for _ in range(4))])
        for env in (OneCopy(sdf), yaml)
    ]
    assert played[0] == played[1]
    assert "'reward_pose': -8.0" in played[0]
    assert sdf.backend.starts == puppet.starts


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ("<obsreve/>", 'Did you mean "observe"?'),
        ('<observe postion="box"/>', 'Did you mean "position"?'),
        ('<observe position="box" fram="trunk"/>', 'unexpected attribute "fram". Did you mean'),
        ('<observe position="box" orientation="box"/>', "expected exactly one of"),
        ('<observe position="box" axes="xy"/>', 'expected some of "x y z", got "xy"'),
        ('<observe position="box" scale="0,5"/>', "expected finite numbers such as -0.5"),
        ('<observe position="box" scale="nan"/>', "expected finite numbers"),
        ('<observe position="box" scale="1_0"/>', "expected finite numbers"),
        ('<observe position="box">trunk</observe>', 'unexpected text "trunk"'),
        ('<observe position="box"><frame>trunk</frame></observe>', "not allowed in <observe>"),
        ('<observe distance="box"/>', "expected 2 values"),
        ('<act joint_force="FR_hip"/>', 'needs the attribute "max"'),
        ('<act joint_force="FR_hip" max="1 2"/>', "expected 1 number"),
        ('<act joint_force="FR_hip" min="2" max="1"/>', "expected min below max"),
        ('<act diff_drive="a b" max="1"/>', 'needs the attribute "radius"'),
        ('<reset model="box" x="2 1"/>', "a low and a high one"),
        ('<reset model="box" x="$reach"/>', 'no option "reach". Give its default: <option'),
        ('<reset model="box" around="wall" x="1"/>', 'unexpected attribute "x"'),
        ('<success distance="box wall"/>', "exactly one of below, above, within, outside"),
        ('<failure joint_position="FL_hip" outside="1 -1"/>', "the low number first"),
        ('<reward action="squared"/>', "expected one of linear, abs, square"),
        ('<point name="p" at="p"/>', "must come before"),
        ("<horizon>5</horizon>", "only once"),
        ("<step>0.1</step>", "control_rate says the same"),
        ("<copies>2.5</copies>", "expected a whole number"),
        ("<python>my_task:Push</python>", "The puppet runs no Task class"),
    ],
)
def test_a_wrong_element_is_refused_with_its_line(element, message):
    with pytest.raises(BridgeError, match=r"^world\.sdf:3: <") as refusal:
        from_sdf(element)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("commands", "{vx: 1}", 'Did you mean "set_point"?'),
        ("observe", "{joint_position: '*_knee'}", '"*_knee" matches nothing. The names are: robot'),
        ("observe", "{joint_position: *_hip}", "Put it in quotes"),
        ("observe", "{contact_force: trunk}", "observe: The puppet has no contact forces."),
        ("observe", "vx", 'no variable "vx"'),
        ("observe", "{tilt: box, history: 101}", "whole number of steps from 1 to 100, got 101"),
        ("observe", "{tilt: box, noise: -1}", "noise: expected 1 number from 0"),
        ("observe", "{tilt: box, noise: 1, for: critic}", 'exact numbers. Remove "noise"'),
        ("observe", "{tilt: box, for: critic}", "the policy would see nothing"),
        ("observe", "{sensor: eye, history: 2}", 'an image takes no "history"'),
        ("observe", "{sensor: lidar, rays: 8}", "rays: expected a whole number up to 7"),
        ("act", "{pd: FL_hip, kp: 1}", 'needs the key "kd"'),
        ("act", "{pd: FL_hip, kp: 0, kd: 0}", "kp: expected numbers above 0"),
        ("act", "[{pd: 'FL*', kp: 1, kd: 1}, {joint_force: FL_hip, max: 1}]", "is set already"),
        ("act", "{joint_force: FL_hip, max: 1, safe: hold}", '"hold" is for positions'),
        ("act", "{force: box, choices: [[0, 0, 1], [1]]}", "the same count of numbers in each"),
        ("act", "{force: box, choices: [[0, 1], [1, 0], [1, 1]]}", "each of 3 numbers"),
        ("default_pose", "{FL_hip: 3}", '"FL_hip" moves from -2 to 2, not to 3'),
        ("reset", "{joint: FL_hip, position: [0, 3]}", '"FL_hip" moves from -2 to 2, not to 3'),
        ("reset", "{model: box, avoid: wall}", 'needs the key "clearance"'),
        (
            "reset",
            "[{model: box, x: [0, 4], avoid: wall, clearance: 1}, {model: wall, x: [0, 4]}]",
            '"box" avoids "wall", which is placed only after it',
        ),
        ("failure", "{tilt: box, above: 60}", "in radians, and at most 3.14; got 60"),
        ("act", "{joint_force: 'F?_hip', choices: [-2, -1, 1, 2]}", "each of 2 numbers"),
        ("randomize", "{gains: FL_hip, scale: 2}", "no pd action drives it"),
        ("randomize", "{mass: trunk, scale: [0, 1]}", "scale: expected numbers above 0"),
        ("push", "{body: trunk, x: 1}", 'needs the key "every"'),
        ("set_point", "{vx: 1}", 'nothing reads "vx"'),
        ("set_point", "{vx: {file: none.csv}}", "none.csv: No such file"),
        ("quantity", "{a: {variable: b}, b: {variable: a}}", "is computed from itself"),
        ("quantity", "{a: {tlit: box}}", 'Did you mean "tilt"?'),
        ("point", "{a: {at: box, ofset: 1}}", 'Did you mean "offset"?'),
        ("reward", "{tilt: box, shape: exp}", 'needs the key "width"'),
        ("reward", "{position: box, target: [time, 0, 0]}", "only numbers, or only names"),
        ("reward", "{name: a/b, constant: 1}", "name: expected up to 64 letters"),
        ("reward", "{python: 'os:nothing'}", 'os has no "nothing"'),
        ("success", "{tilt: box, over: episode, after: 4, below: 1}", "steps from 0 to 3, got 4"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_line(make_env, key, text, message):
    with pytest.raises(BridgeError, match=r"^\S+task\.yaml:[345]: ") as refusal:
        make_env(**{key: text})
    assert message in str(refusal.value)
