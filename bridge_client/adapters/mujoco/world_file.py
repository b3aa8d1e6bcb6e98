"""Reads URDF, xacro or MJCF, and gives a robot that is alone a floor."""

import contextlib
import copy
import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import tostring

import mujoco

from bridge_client.adapters.mujoco.settings import Settings
from bridge_client.adapters.mujoco.urdf import Urdf
from bridge_client.adapters.robot_files import macros, xml_tree
from bridge_client.errors import TaskError

logger = logging.getLogger("bridge_client")

#: What a task calls the robot of a URDF.
ROBOT = "robot"
# With the lower priority, the friction and the stiffness of a contact are those of the robot.
_FLOOR = """
<mujoco>
  <asset>
    <texture name="bridge_floor" type="2d" builtin="checker" width="64" height="64"
             rgb1="0.47 0.52 0.58" rgb2="0.41 0.46 0.52"/>
    <material name="bridge_floor" texture="bridge_floor" texuniform="true" texrepeat="2 2"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" material="bridge_floor" priority="-1"/>
  </worldbody>
</mujoco>
"""


class WorldFile:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self._settings = path, settings
        if settings.xacro_arguments and not macros.is_xacro(path, xml_tree.read(path)):
            raise TaskError(f"mujoco: `args` is for xacro, and {path} has no macros.")
        self._root = macros.read(path, dict(settings.xacro_arguments))
        self.urdf = Urdf(self._root, path, settings.base) if self._root.tag == "robot" else None
        if self.urdf is None and self._root.tag != "mujoco":
            cure = " `bridge-client gazebo` plays SDF." if self._root.tag == "sdf" else ""
            raise TaskError(
                f"{path}: expected URDF, which begins with <robot>, or MJCF, which begins with "
                f"<mujoco>; got <{self._root.tag}>.{cure}"
            )
        if self.urdf is None and (settings.base or settings.scene):
            raise TaskError(f"{path} is MJCF, and `base` and `scene` are for a URDF's robot.")

    def spec(self, *, visuals: bool) -> mujoco.MjSpec:
        """A URDF's visuals only slow the physics, and change no body's number."""
        with self.errors(warn=not visuals):
            spec = self._mjcf() if self.urdf is None else self._robot(self.urdf, visuals)
        # Episodes start from the task's resets, and the joints that we add would misfit these.
        for key in list(spec.keys):
            spec.delete(key)
        return spec

    @contextlib.contextmanager
    def errors(self, *, warn: bool = False) -> Iterator[None]:
        """Gives what MuJoCo says of the file in our own form."""
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            warnings.filterwarnings("ignore", ".*empty prefix")  # It is about saving the model.
            try:
                yield
            except (ValueError, mujoco.FatalError) as error:
                raise TaskError(f"{self.path}: {self._plain(error)}") from None
        for text in dict.fromkeys(str(each.message) for each in said if warn):
            logger.warning("%s: %s", self.path, text)

    def _plain(self, error: Exception) -> str:
        text = "; ".join(re.sub(r"^(XML )?Error: ", "", str(error)).strip().splitlines())
        if self.urdf is not None:
            text = re.sub(r", (line|id) \d+", "", text)
        if "mjMINVAL" in text:
            text += ". Give each link that moves an <inertial>, with a mass and moments above 0"
        return f"MuJoCo cannot load it: {text}."

    def _mjcf(self) -> mujoco.MjSpec:
        spec = _parse(self._root, self.path)
        spec.compiler.fusestatic = False  # The task may name any body.
        self._set_tick(spec)
        if self._settings.floor and _is_alone(spec.compile()):
            spec.attach(mujoco.MjSpec.from_string(_FLOOR), "", frame=spec.worldbody.add_frame())
        return spec

    def _robot(self, urdf: Urdf, visuals: bool) -> mujoco.MjSpec:
        robot = urdf.spec(visuals=visuals)
        if (file := self._settings.scene) is None:
            spec = robot
            if self._root.find("mujoco/option[@integrator]") is None:
                spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        elif file.is_file():
            spec = _parse(macros.read(file, {}), file)
            spec.compiler.fusestatic = False
        else:
            raise TaskError(f"mujoco: scene: there is no file {file}.")
        # MuJoCo's contacts and limits are soft. These are as hard as the tick allows.
        hard = [2 * self._set_tick(spec), 1]
        for geom in robot.geoms:
            geom.solref = hard
        for joint in robot.joints:
            joint.solref_limit = hard
        for mimic in robot.equalities:
            mimic.solref = hard
        if spec is not robot:
            spec.attach(robot, "", frame=spec.worldbody.add_frame())
        elif self._settings.floor:
            spec.attach(mujoco.MjSpec.from_string(_FLOOR), "", frame=spec.worldbody.add_frame())
        return spec

    def _set_tick(self, spec: mujoco.MjSpec) -> float:
        spec.option.timestep = self._settings.step_s / self._settings.ticks(spec.option.timestep)
        return float(spec.option.timestep)


def _parse(root: xml_tree.Node, path: Path) -> mujoco.MjSpec:
    """MuJoCo reads only UTF-8 in a file called .xml, but then its messages have the right lines."""
    folder = path.resolve().parent
    if path.suffix == ".xml" and b"\0" not in (data := path.read_bytes()) and b"xacro:" not in data:
        return mujoco.MjSpec.from_file(str(path))
    root = copy.deepcopy(root)
    for node in [*root.iter("include"), *root.findall("asset/model")]:
        node.set("file", str(folder / node.get("file", "")))
    spec = mujoco.MjSpec.from_string(tostring(root, "unicode"))
    spec.modelfiledir = str(folder)
    return spec


def _is_alone(model: mujoco.MjModel) -> bool:
    """Whether something would fall for ever."""
    is_fixed = model.body_weldid[model.geom_bodyid] == 0
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[model.pair_geom1] = collides[model.pair_geom2] = True
    is_named = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, "floor") >= 0
    falls = model.opt.gravity.any() and (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE).any()
    return bool(falls and not is_named and not (is_fixed & collides).any())
