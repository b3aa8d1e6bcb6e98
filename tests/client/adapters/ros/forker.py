"""Starts `bridge-client` many times for the price of one import. It runs under rclpy's Python."""

import importlib
import json
import os
import sys
import traceback

from bridge_client import cli

IMPORTS = ("adapters.ros.command", "adapters.ros.listening", "tasks.task_file")
statuses = {}


def fork(words, log, keyboard):
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.dup2(os.open(keyboard, os.O_RDONLY | os.O_NOCTTY), 0)
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
        status = cli.main(words)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def export(name, value):
    """For the children to come. None takes it away."""
    os.environ.update({name: value}) if value is not None else os.environ.pop(name)


def status(pid):
    if pid not in statuses and (ended := os.waitpid(pid, os.WNOHANG))[0]:
        statuses[pid] = os.waitstatus_to_exitcode(ended[1])
    return statuses.get(pid)


if __name__ == "__main__":
    for name in (*(f"bridge_client.{own}" for own in IMPORTS), "onnxruntime", "sensor_msgs.msg"):
        importlib.import_module(name)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(globals()[method](*arguments)), flush=True)
