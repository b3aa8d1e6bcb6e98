"""The usual way to drive Gazebo: another process steps it by WorldControl and waits for state.

It runs under Gazebo's Python, and prints its steps a second. benchmarks/gazebo.py starts it. The
policy is four multiplications in this process and nothing is ever reset, both to its advantage.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from gz.msgs.boolean_pb2 import Boolean
from gz.msgs.double_pb2 import Double
from gz.msgs.model_pb2 import Model
from gz.msgs.world_control_pb2 import WorldControl
from gz.transport import Node

TICKS, TICK_NS = 5, 4_000_000
GAINS = (1.0, 30.0, 2.0, 6.0)
PLUGINS = """
  <plugin filename="gz-sim-joint-state-publisher-system"
          name="gz::sim::systems::JointStatePublisher"><topic>/state</topic></plugin>
  <plugin filename="gz-sim-apply-joint-force-system"
          name="gz::sim::systems::ApplyJointForce"><joint_name>slider</joint_name></plugin>
</model>
<plugin filename="gz-sim-physics-system" name="gz::sim::systems::Physics"/>
<gz:policies><include_server_config_plugins>false</include_server_config_plugins></gz:policies>
"""


class Outside:
    def __init__(self) -> None:
        self._node = Node()
        self._force = self._node.advertise("/model/cartpole/joint/slider/cmd_force", Double)
        self._arrived = threading.Condition()
        self._state: Any = None
        self._ticks = self._wanted = 0
        self._node.subscribe(Model, "/state", self._receive)

    def connect(self) -> None:
        """Steps until discovery is over and state arrives."""
        deadline = time.monotonic() + 60
        while self._state is None or not self._force.has_connections():
            assert time.monotonic() < deadline, "Gazebo did not come up."
            self._request()
            time.sleep(0.5)
        self._wanted = self._ticks

    def step(self) -> None:
        joints = {joint.name: joint.axis1 for joint in self._state.joint}
        slider, hinge = joints["slider"], joints["hinge"]
        observation = slider.position, hinge.position, slider.velocity, hinge.velocity
        force = sum(gain * value for gain, value in zip(GAINS, observation, strict=True))
        self._force.publish(Double(data=force))
        self._wanted += TICKS
        self._request()
        with self._arrived:
            arrived = self._arrived.wait_for(lambda: self._ticks >= self._wanted, 30)
        assert arrived, "The state did not come."

    def _request(self) -> None:
        # No wait for the reply: it comes before the step, and waiting holds up the callback.
        request = WorldControl(pause=True, multi_step=TICKS)
        self._node.request("/world/cartpole/control", request, WorldControl, Boolean, 0)

    def _receive(self, state: Any) -> None:
        stamp = state.header.stamp
        with self._arrived:
            self._state, self._ticks = state, (stamp.sec * 10**9 + stamp.nsec) // TICK_NS
            if self._ticks >= self._wanted:
                self._arrived.notify()


def main(source: Path, folder: Path, seconds: float) -> None:
    world = folder / "outside.sdf"
    unpaced = "</max_step_size><real_time_factor>0</real_time_factor>"
    world.write_text(
        source.read_text().replace("</model>", PLUGINS).replace("</max_step_size>", unpaced)
    )
    gazebo = subprocess.Popen(["gz", "sim", "-s", str(world)], start_new_session=True)
    try:
        outside = Outside()
        outside.connect()
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            outside.step()
            steps += 1
        print(steps / elapsed, flush=True)
    finally:
        os.killpg(gazebo.pid, signal.SIGKILL)
        gazebo.wait()
    os._exit(0)  # transport's threads can crash an interpreter that shuts down


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
