"""A plant that says whatever it is told to. It runs under rclpy's Python, and knows no bridge.

Each line of its input is a call in JSON, and gets a line in answer. Only a call moves its clock.
"""

import importlib
import json
import sys
import threading

import rclpy
from rclpy import qos
from rclpy.executors import SingleThreadedExecutor
from rosgraph_msgs.msg import Clock

QOS = {
    "reliable": qos.QoSProfile(depth=100),
    "latched": qos.QoSProfile(depth=1, durability=qos.DurabilityPolicy.TRANSIENT_LOCAL),
    "best_effort": qos.qos_profile_sensor_data,
}


def interface(name):
    package, folder, kind = name.split("/")
    return getattr(importlib.import_module(f"{package}.{folder}"), kind)


def fill(message, fields):
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, name), value)
        else:
            setattr(message, name, value)
    return message


def plain(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {name: plain(getattr(value, name)) for name in value.get_fields_and_field_types()}
    return value if isinstance(value, str | int | float) else list(map(plain, value))


class Puppet:
    def __init__(self):
        self.lock = threading.Condition()
        self.node = self.executor = None

    def begin(self, namespace):
        self.node = rclpy.create_node("controller", namespace=namespace)
        self.now_ns, self.clock = 100 * 10**9, self.node.create_publisher(Clock, "clock", 1)
        self.publishers, self.streams, self.heard, self.calls = {}, {}, {}, 0
        self.recorders = []
        # Best effort may lose a message, and a new subscriber has missed them all.
        self.node.create_timer(0.05, self.repeat)
        self.executor, self.spins = SingleThreadedExecutor(), True
        self.executor.add_node(self.node)
        self.thread = threading.Thread(target=self.spin, daemon=True)
        self.thread.start()

    def spin(self):
        while self.spins:
            self.executor.spin_once()

    def end(self):
        self.spins = False
        self.thread.join()
        self.executor.shutdown()
        for node in (self.node, *self.recorders):
            node.destroy_node()

    def publisher(self, topic, kind, profile):
        if topic not in self.publishers:
            self.publishers[topic] = self.node.create_publisher(
                interface(kind), topic, QOS[profile]
            )
        return self.publishers[topic]

    def stream(self, topic, kind, messages, lag_s=0):
        """They are sent again and again, with the clock's stamp."""
        with self.lock:
            self.publisher(topic, kind, "best_effort")
            self.streams[topic] = [fill(interface(kind)(), own) for own in messages], lag_s

    def say(self, topic, kind, fields, profile):
        self.publisher(topic, kind, profile).publish(fill(interface(kind)(), fields))

    def listeners(self, topic, kind, profile):
        return self.publisher(topic, kind, profile).get_subscription_count()

    def repeat(self):
        with self.lock:
            for topic, (messages, lag_s) in self.streams.items():
                for message in messages:
                    if hasattr(message, "header"):
                        self.stamp(message.header.stamp, self.now_ns - round(lag_s * 1e9))
                    self.publishers[topic].publish(message)
            self.stamp((clock := Clock()).clock, self.now_ns)
            self.clock.publish(clock)

    def stamp(self, stamp, time_ns):
        stamp.sec, stamp.nanosec = divmod(time_ns, 10**9)

    def advance(self, seconds):
        with self.lock:
            self.now_ns += round(seconds * 1e9)
            self.repeat()

    def listen(self, topic, kind):
        def hear(message):
            with self.lock:
                self.heard[topic].append(plain(message))
                self.lock.notify_all()

        self.heard[topic] = []
        self.subscription = self.node.create_subscription(interface(kind), topic, hear, 100)

    def record(self, topic, kind):
        """Subscribes as `ros2 bag record` does."""
        node = rclpy.create_node("rosbag2_recorder", namespace=self.node.get_namespace())
        node.create_subscription(interface(kind), topic, lambda message: None, 1)
        self.recorders.append(node)

    def stop_listening(self):
        self.node.destroy_subscription(self.subscription)

    def messages(self, topic, least=0):
        """Waits a little for that many."""
        with self.lock:
            self.lock.wait_for(lambda: len(self.heard[topic]) >= least, 0.05)
            return list(self.heard[topic])

    def senders(self, topic):
        return self.node.count_publishers(topic)

    def parameter(self, name, value):
        self.node.declare_parameter(name, value)

    def serve(self, service, kind, fields):
        def answer(request, response):
            self.calls += 1
            return fill(response, fields)

        self.node.create_service(interface(kind), service, answer)

    def served(self):
        return self.calls


if __name__ == "__main__":
    rclpy.init()
    puppet = Puppet()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(puppet, method)(*arguments)), flush=True)
    rclpy.shutdown()
