"""Plays a world in Gazebo with none of the bridge, and prints where its links are at each step.

Run it under Gazebo's Python: plain_gazebo.py WORLD STEPS TICKS [MODEL JOINT FORCE]
"""

import importlib
import json
import os
import sys


def main(world, steps, ticks, model=None, joint=None, force=None):
    for name in ("gz.math", "sdformat"):
        importlib.import_module(name)
    sim = importlib.import_module("gz.sim")
    latest = {}

    def push(info, ecm):
        latest["ecm"] = ecm
        if joint is not None:
            owner = sim.Model(sim.World(sim.world_entity(ecm)).model_by_name(ecm, model))
            # An episode's first observation comes after one tick, and its first action after that.
            value = float(force) if info.iterations > 1 else 0.0
            sim.Joint(owner.joint_by_name(ecm, joint)).set_force(ecm, [value])

    def links(holder, scope):
        ecm = latest["ecm"]
        for inner in map(sim.Model, holder.models(ecm)):
            name = f"{scope}{inner.name(ecm)}::"
            for link in map(sim.Link, inner.links(ecm)):
                pose = link.world_pose(ecm)
                tip = pose.pos() + pose.rot().rotate_vector(type(pose.pos())(1, 1, 1))
                yield (
                    name + link.name(ecm),
                    [pose.x(), pose.y(), pose.z(), tip.x(), tip.y(), tip.z()],
                )
            yield from links(inner, name)

    fixture = sim.TestFixture(world)
    fixture.on_pre_update(push)
    fixture.finalize()
    trajectory = []
    for count in [1] + [int(ticks)] * int(steps):
        fixture.server().run(True, count, False)
        trajectory.append(dict(links(sim.World(sim.world_entity(latest["ecm"])), "")))
    print(json.dumps(trajectory), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
