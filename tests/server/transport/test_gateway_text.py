"""Protobuf in pure Python has an error of its own for text that is not UTF-8."""

import os
import subprocess
import sys

SCRIPT = r"""
import grpc
from bridge_client.wire import PACKAGE
from bridge_server.transport.listener import Listener

listener = Listener("127.0.0.1:0")
try:
    with grpc.insecure_channel(listener.address) as channel:
        hello_with_a_bad_name = b"\x0a\x03\x1a\x01\xff"
        call = channel.stream_stream(f"/{PACKAGE}.Bridge/Connect")(iter([hello_with_a_bad_name]))
        print(call.code().name, call.details())
finally:
    listener.close(True)
"""


def test_text_that_is_not_utf8_is_refused():
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=environment, text=True, timeout=300
    )
    assert output.startswith("INVALID_ARGUMENT Expected a ClientMessage")
