"""The real `bridge-client ros` and a plant in another process, on a clock that the test moves."""

import base64
import contextlib
import json
import os
import signal
import subprocess

import numpy as np
import onnx
import pytest
from gymnasium import spaces

from bridge_client.inference import graph
from bridge_client.wire.declaration import declare
from sims.ros import isolation
from tests.support.processes import PATIENCE_S, ROOT, Process, wait_until

PYTHON = ROOT / ".rclpy" / "bin" / "python"
STEP_S = 0.1
ARRAY, STATE = "std_msgs/msg/Float64MultiArray", "sensor_msgs/msg/JointState"
BOOL, TRIGGER = "std_msgs/msg/Bool", "std_srvs/srv/Trigger"
POSITIONS, EFFORTS = "forward_position_controller/commands", "forward_effort_controller/commands"
URDF = """<robot name="rover">
  <link name="base"/> <link name="upper"/> <link name="lower"/> <link name="left"/>
  <link name="right"/> <link name="chip"/> <link name="footprint"/>
  <link name="hand"/> <link name="finger"/>
  <joint name="wrist" type="revolute"><parent link="lower"/><child link="hand"/>
    <limit lower="-3" upper="3" effort="50" velocity="1.5"/></joint>
  <joint name="grip" type="prismatic"><parent link="hand"/><child link="finger"/>
    <limit lower="0" upper="1" effort="50" velocity="0.25"/></joint>
  <joint name="hip" type="revolute"><parent link="base"/><child link="upper"/>
    <limit lower="-1" upper="1" effort="5" velocity="9"/></joint>
  <joint name="knee" type="revolute"><parent link="upper"/><child link="lower"/>
    <limit lower="-3" upper="3" effort="50" velocity="9"/></joint>
  <joint name="left_axle" type="continuous"><parent link="base"/><child link="left"/></joint>
  <joint name="right_axle" type="continuous"><parent link="base"/><child link="right"/></joint>
  <joint name="chip_mount" type="fixed"><parent link="base"/><child link="chip"/>
    <origin rpy="0 0 1.5707963267948966"/></joint>
  <joint name="base_mount" type="fixed"><parent link="footprint"/><child link="base"/>
    <origin xyz="0.5 0 0.25"/></joint>
</robot>"""


def require_rclpy():
    if not PYTHON.exists():
        reason = "It needs rclpy. Run `make ros`."
        pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


def linear_policy(path, weights, bias, high, metadata=None):
    """Writes a policy whose action is observation @ weights + bias."""
    weights, high = np.array(weights, np.float32), np.array(high, np.float32)
    seen = spaces.Box(-np.inf, np.inf, weights.shape[:1], np.float32)
    hello = declare(seen, spaces.Box(-high, high)).to_hello()
    helper, single = onnx.helper, onnx.TensorProto.FLOAT
    constants = {"weights": weights, "bias": bias, "zero": [0]}
    nodes = [
        helper.make_node("Gemm", ["observation", "weights", "bias"], ["action"]),
        helper.make_node("Identity", ["zero"], ["log_probability"]),
        helper.make_node("Identity", ["action"], ["sample"]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, single, None) for name in names]
        for names in (["observation"], ["action", "log_probability", "sample"])
    )
    arrays = [onnx.numpy_helper.from_array(np.float32(own), n) for n, own in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "linear", inputs, outputs, arrays),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    sizes = dict.fromkeys(("state_size", "normal_noise_size", "gumbel_noise_size"), 0)
    described = {
        "policies": {"linear": {"prefix": "", **sizes}},
        "roles": {"default": {"policy": "linear", "agents": {}}},
        "agents": {},
    }
    helper.set_model_props(
        model,
        {
            graph.FORMAT_KEY: str(graph.FORMAT),
            graph.HELLO_KEY: base64.b64encode(hello.SerializeToString()).decode(),
            graph.POLICIES_KEY: json.dumps(described),
            **(metadata or {}),
        },
    )
    onnx.save(model, path)
    return path


class Remote:
    """Calls the methods of a script that runs under rclpy's Python."""

    def __init__(self, script, environment):
        self.process = subprocess.Popen(
            [PYTHON, "-m", f"tests.client.adapters.ros.{script}"],
            cwd=ROOT,
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __getattr__(self, method):
        def call(*arguments):
            print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline())

        return call


class _Child:
    """What `Process` needs of a Popen, for a child of the forker."""

    def __init__(self, forker, *arguments):
        self.pid, self._forker = forker.fork(*arguments), forker

    def poll(self):
        return self._forker.status(self.pid)

    def wait(self, timeout_s=PATIENCE_S):
        wait_until(lambda: self.poll() is not None, "the node's end", timeout_s)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


class Forked(Process):
    """`bridge-client`, in a process that has its imports behind it: they are most of its cost."""

    def __init__(self, forker, words, log, keyboard):
        self._log, self._final_output = log.open("w+b"), None
        self.popen = _Child(forker, list(map(str, words)), str(log), keyboard)


class Rig:
    """One test's plant and nodes, in a namespace of their own."""

    def __init__(self, plant, forker, folder, stack: contextlib.ExitStack):
        self.plant, self.folder, self._forker, self._stack = plant, folder, forker, stack
        self.namespace = isolation.namespace()
        plant.begin(self.namespace)
        stack.callback(plant.end)
        plant.say("robot_description", "std_msgs/msg/String", {"data": URDF}, "latched")

    def joints(self, **positions):
        state = {"name": list(positions), "position": list(map(float, positions.values()))}
        self.plant.stream("joint_states", STATE, [state])

    def export(self, name, value):
        self._forker.export(name, value)
        self._stack.callback(self._forker.export, name, None)

    def watch(self, topic, kind=ARRAY):
        self.topic = topic
        self.plant.listen(topic, kind)

    def policy(self, bias, high, weights=None, metadata=None):
        """By default it sees one number, and ignores it."""
        weights = np.zeros((1, len(bias))) if weights is None else weights
        return "--policy", linear_policy(self.folder / "p.onnx", weights, bias, high, metadata)

    def start(self, task, *flags, ros_args=(), step_s=STEP_S, keyboard=os.devnull):
        (path := self.folder / "task.yaml").write_text(f"step: {step_s}\n{task}")
        ros = ["-r", f"__ns:={self.namespace}", "-r", f"/clock:={self.namespace}/clock"]
        ros += ["-p", "use_sim_time:=true", *ros_args]
        words = ["ros", "--task", path, "--wait", 200, "--timeout", PATIENCE_S, *flags]
        words += ["--ros-args", *ros]
        node = Forked(self._forker, words, self.folder / "log", keyboard)
        self.node = self._stack.enter_context(node)
        return node

    def commands(self, least=0):
        """All that the watched topic has carried, once there are that many."""
        heard = []

        def enough():
            heard[:] = self.plant.messages(self.topic, least)
            return len(heard) >= least

        self.node.wait_until(enough, f"command {least}")
        return [message.get("data", message) for message in heard]

    def step(self, count=1):
        """Moves the clock on by a step whenever a command has come. Returns the last."""
        commands = self.commands(1)
        for _ in range(count):
            self.plant.advance(STEP_S)
            commands = self.commands(len(commands) + 1)
        return commands[-1]

    def step_until(self, condition, most=30):
        assert any(condition(self.step()) for _ in range(most)), self.commands()

    def ends(self, status, *texts):
        """Returns every command that was sent."""
        assert self.node.wait() == status, self.node.output
        for text in texts:
            assert text in self.node.output
        return self.commands()
