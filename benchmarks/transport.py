"""Bare gRPC: an echo, and a Gymnasium environment with one unary call a step.

Their servers run as: python -m benchmarks.transport echo|unary. Each prints its port.
"""

import asyncio
import contextlib
import json
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import gymnasium
import numpy as np

from benchmarks.processes import ROOT, launched, module
from benchmarks.simulators import WARM_UP_S

CPP = ROOT / "build" / "cpp" / "bin"
_SERVICE = "bench.Bare"
_ECHO = f"/{_SERVICE}/Echo"
_MESSAGE = bytes(64)
_STEP = struct.Struct("4f d ? ?")


@contextlib.contextmanager
def serving(kind: str) -> Iterator[str]:
    with launched(*module("transport", kind), stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        yield f"127.0.0.1:{int(server.stdout.readline())}"


def echo_round_trip(seconds: float) -> dict[str, float]:
    async def measure(address: str) -> float:
        async with grpc.aio.insecure_channel(address) as channel:
            call = channel.stream_stream(_ECHO)()
            for duration in (WARM_UP_S, seconds):
                trips, limit = [], time.monotonic() + duration
                while time.monotonic() < limit:
                    asked = time.perf_counter()
                    await call.write(_MESSAGE)
                    await call.read()
                    trips.append(time.perf_counter() - asked)
            return statistics.median(trips)

    with serving("echo") as address:
        return {"p50_us": 1e6 * asyncio.run(measure(address))}


def echo_rate(seconds: float, streams: int) -> dict[str, float]:
    with serving("echo") as address:
        flags = {"method": _ECHO, "address": address, "streams": streams, "seconds": seconds}
        words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
        output = subprocess.check_output([CPP / "echo-load", *words])
    return {"rate": json.loads(output.splitlines()[-1])["messages_per_s"]}


class UnaryEnv(gymnasium.Env):
    def __init__(self, config: dict[str, str]) -> None:
        like = gymnasium.make("CartPole-v1")
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self._call = grpc.insecure_channel(config["address"]).unary_unary(f"/{_SERVICE}/Step")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._ask(b"")[0], {}

    def step(self, action: int) -> Any:
        return self._ask(bytes([action]))

    def _ask(self, request: bytes) -> Any:
        *observation, reward, terminated, truncated = _STEP.unpack(self._call(request))
        return np.array(observation, np.float32), reward, terminated, truncated, {}


def _listen(server: Any, **methods: Any) -> int:
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
    return server.add_insecure_port("127.0.0.1:0")


async def _serve_echo() -> None:
    async def echo(requests: AsyncIterator[bytes], _: Any) -> AsyncIterator[bytes]:
        async for request in requests:
            yield request

    server = grpc.aio.server()
    port = _listen(server, Echo=grpc.stream_stream_rpc_method_handler(echo))
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


def _serve_unary() -> None:
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)

    def step(request: bytes, _: Any) -> bytes:
        observation, *rest = env.step(request[0])[:4] if request else (env.reset()[0], 0, 0, 0)
        return _STEP.pack(*observation, *rest)

    server = grpc.server(ThreadPoolExecutor(1))
    port = _listen(server, Step=grpc.unary_unary_rpc_method_handler(step))
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve_echo()) if sys.argv[1] == "echo" else _serve_unary()
