"""Draws one copy at a time: for cameras, for --video and for --gui."""

import importlib
import os
import sys
from typing import Any

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.simulation import Simulation
from bridge_client.errors import TaskError

_SCREEN = ("DISPLAY", "WAYLAND_DISPLAY")
_MOST_SHAPES = 10_000
_BACKGROUND = (0.86, 0.9, 0.95)


def has_screen() -> bool:
    return sys.platform != "linux" or any(os.environ.get(name) for name in _SCREEN)


class Display:
    """The world with its visuals, which takes the pose of whichever copy is to be shown."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, spec = simulation, simulation.file.spec(visuals=True)
        if not spec.lights:
            spec.visual.headlight.ambient = spec.visual.headlight.diffuse = [0.35] * 3
            sun = spec.worldbody.add_light(pos=[1, -1.5, 4], dir=[-1, 1.5, -4], diffuse=[0.6] * 3)
            sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
            spec.visual.quality.shadowsize = 1024
        if not any(own.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX for own in spec.textures):
            sky = spec.add_texture(rgb1=_BACKGROUND, rgb2=_BACKGROUND, width=8, height=48)
            sky.type, sky.builtin = (
                mujoco.mjtTexture.mjTEXTURE_SKYBOX,
                mujoco.mjtBuiltin.mjBUILTIN_FLAT,
            )
        with simulation.file.errors():
            self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        model, kinds = self.model, mujoco.mjtJoint
        roams = (model.jnt_type == kinds.mjJNT_FREE) | (model.jnt_type == kinds.mjJNT_SLIDE)
        moving = model.body_rootid[model.jnt_bodyid[roams & (model.jnt_limited == 0)]].tolist()
        #: The heaviest body that can roam.
        self.followed = max(moving, key=model.body_subtreemass.__getitem__, default=None)

    def show(self, copy: int) -> None:
        model, data, copies = self.model, self.data, self._simulation.copies
        data.qpos[:] = self._simulation.positions[copy, : model.nq]
        data.mocap_pos[:] = copies.bind("mocap_pos")[copy]
        data.mocap_quat[:] = copies.bind("mocap_quat")[copy]
        for field in ("body_pos", "body_quat"):
            if (placed := copies.expanded(field)) is not None:
                getattr(model, field)[:] = placed[copy, : model.nbody]
        mujoco.mj_fwdKinematics(model, data)
        if self.followed is not None:
            # A directional light casts shadows only around its own position.
            suns = model.light_type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
            data.light_xpos[suns & (model.light_bodyid == 0), :2] += data.xpos[self.followed, :2]

    def overview(self, camera: mujoco.MjvCamera) -> None:
        """Points it at the whole world, or has it follow a robot that is alone there."""
        model = self.model
        mujoco.mjv_defaultFreeCamera(model, camera)
        camera.azimuth, camera.elevation = 125, -20
        if self.followed is None:
            camera.distance *= 1.2
        elif model.body_subtreemass[self.followed] > 0.99 * model.body_subtreemass[0]:
            camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, self.followed
            links = model.body_rootid[model.geom_bodyid] == self.followed
            mujoco.mj_kinematics(model, at_rest := mujoco.MjData(model))
            reach = np.linalg.norm(at_rest.geom_xpos[links] - at_rest.xpos[self.followed], axis=1)
            camera.distance = 2.6 * (reach + model.geom_rbound[links]).max(initial=0.1)


class Camera:
    """Renders off screen. `name` is one of the model's cameras, or None for an overview."""

    def __init__(self, display: Display, name: str | None, height: int, width: int) -> None:
        self._display, model = display, display.model
        self._area = mujoco.MjrRect(0, 0, width, height)
        self._view, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        if name is None:
            display.overview(self._view)
        else:
            self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
            self._view.fixedcamid = model.camera(name).id
        self._scene = mujoco.MjvScene(model, _MOST_SHAPES)
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        try:
            self._opengl = _context_class()(width, height)
            self._opengl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # each OpenGL library fails in a way of its own
            raise TaskError(
                f"MuJoCo cannot draw: {error}. With no screen it needs EGL, as from "
                "`apt install libegl1 libgl1 libgl1-mesa-dri`. MUJOCO_GL chooses another way."
            ) from None
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def colours(self, copy: int) -> np.ndarray:
        picture = np.empty((self._area.height, self._area.width, 3), np.uint8)
        self._draw(copy, picture, None)
        return picture[::-1]

    def depths(self, copy: int, far: float) -> np.ndarray:
        """Metres along the camera's axis."""
        raw, model = (
            np.empty((self._area.height, self._area.width), np.float32),
            self._display.model,
        )
        self._draw(copy, None, raw)
        nearest, furthest = np.array([model.vis.map.znear, model.vis.map.zfar]) * model.stat.extent
        # The buffer falls from 1 at the near plane to 0 at the far one, in step with 1 / depth.
        metres = nearest * furthest / (nearest + raw.astype(float) * (furthest - nearest))
        return np.where(raw > 0, np.minimum(metres, far), far)[::-1, :, None]

    def close(self) -> None:
        self._opengl.make_current()
        self._context.free()
        self._opengl.free()

    def _draw(self, copy: int, colours: np.ndarray | None, depths: np.ndarray | None) -> None:
        display, everything = self._display, mujoco.mjtCatBit.mjCAT_ALL
        display.show(copy)
        self._opengl.make_current()
        mujoco.mjv_updateScene(
            display.model, display.data, self._options, None, self._view, everything, self._scene
        )
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        mujoco.mjr_render(self._area, self._scene, self._context)
        mujoco.mjr_readPixels(colours, depths, self._area, self._context)


def _context_class() -> Any:
    if has_screen() or os.environ.get("MUJOCO_GL"):
        return mujoco.GLContext
    return importlib.import_module("mujoco.egl").GLContext
