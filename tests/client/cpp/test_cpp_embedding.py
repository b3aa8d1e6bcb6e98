"""The C++ client in other people's builds: as a CMake package, and inside Gazebo."""

import re
import signal
import uuid

import numpy as np

from bridge_client.wire.messages import ACT, TERMINATED
from tests.client.cpp.programs import BUILD, program, require
from tests.support.processes import ROOT, Process, free_address, run
from tests.support.wire import Server


def test_the_manuals_example_builds_against_the_installed_package(tmp_path):
    program("cartpole")
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    for header in (prefix / "include").rglob("*.hpp"):
        included = re.findall(r"#include (\S+)", header.read_text())
        assert all(re.fullmatch(r'<\w+>|"bridge_client/\w+\.hpp"', name) for name in included)
    manual = (ROOT / "docs/cpp.md").read_text()
    for language, name in (("cmake", "CMakeLists.txt"), ("cpp", "main.cpp")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", manual, re.S)[1])
    run("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    with Server() as server, Process(build / "walk", env={"BRIDGE_ADDRESS": server.address}) as sim:
        sim.wait_until(lambda: len(server.ended) > 2, "three episodes")
        server.listener.close(finished=True)
        assert sim.wait() == 0, sim.output


def gazebo(address):
    plugin = require(ROOT / "build/cpp-gazebo/libcartpole_system.so", "cpp-gazebo")
    settings = {
        "BRIDGE_ADDRESS": address,
        "GZ_SIM_SYSTEM_PLUGIN_PATH": str(plugin.parent),
        "GZ_PARTITION": uuid.uuid4().hex,
        "GZ_IP": "127.0.0.1",
    }
    world = ROOT / "sims/cpp/gazebo/cartpole.sdf"
    programs = ROOT / ".gazebo/bin"
    return Process(programs / "ruby", programs / "gz", "sim", "-s", "-r", world, env=settings)


def test_the_gazebo_system_plays_in_lockstep_until_the_run_is_over():
    with Server() as server, gazebo(server.address) as sim:
        sim.wait_until(lambda: len(server.ended) >= 5, "five episodes")
        server.listener.close(finished=True)
        assert sim.wait() == 0, sim.output
        for rows in list(server.lanes.values())[:5]:
            assert [row.kind for row in rows] == [ACT] * (len(rows) - 1) + [TERMINATED]
            assert np.abs(rows[0].observation).max() < 0.06
            # A newton for 20 ms speeds the cart of 1 kg up by about 0.02 m/s, in that very step.
            gained = np.diff([row.observation[2] for row in rows])
            pushes = np.array([row.action[0] for row in rows[:-1]])
            np.testing.assert_allclose(gained, 0.02 * pushes, atol=0.02)


def test_ctrl_c_ends_the_gazebo_systems_wait_for_a_server():
    with gazebo(free_address()) as sim:
        sim.wait_for_output("Waiting for a server")
        sim.tree()[-1].send_signal(signal.SIGINT)
        assert sim.wait() == 0, sim.output
