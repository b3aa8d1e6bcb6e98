"""Runs a plant until it is told to end."""

import contextlib
import signal
from collections.abc import Callable

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions


def spin(make: Callable[[], Node]) -> None:
    # rclpy's own handlers would shut it down in the middle of a callback.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        rclpy.spin(make())
    rclpy.shutdown()
