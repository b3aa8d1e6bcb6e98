"""The commands and Python examples of the README and the tutorials, and a reader who types them."""

import contextlib
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import ROOT, Process, free_address, read_metrics, run

README = ROOT / "README.md"
TUTORIALS = sorted(ROOT.glob("docs/*tutorial*.md"))

_SHELLS = ("", "bash", "console", "sh", "shell")
_NOT_CODE = ("json", "text", "xml", "yaml")
_PROGRAMS = {
    "bridge-server": "bridge",
    "bridge-client": "bridge",
    "python": "bridge",
    "make": "setup",
    "pip": "setup",
    "source": "setup",
}
_PLACEHOLDER = re.compile(r"\.\.\.|(?<!--algo )(?<![\w-])[A-Z][A-Z_]*(?![\w-])")
# A block of Python whose first line is such a comment is a file for the reader to save.
_FILE_NAME = re.compile(r"# (\w+\.py)\n")
_CONNECTS = re.compile(r"\bconnect\(|PolicyClient\(")
_DEFAULT_PORT = re.compile(r"(127\.0\.0\.1|localhost):9900")


class Example(NamedTuple):
    kind: str  # "python", "file", "bridge" or "setup"
    text: str


def examples_in(markdown: str) -> list[Example]:
    """In order. It fails at whatever looks like an example and has no way to be run."""
    found = []
    pieces = re.finditer(r"^ *```(\S*)\n(.*?)^ *```|`([^`]+)`", markdown, re.DOTALL | re.MULTILINE)
    for language, block, inline in (piece.groups() for piece in pieces):
        if inline is not None:
            found += _inline(" ".join(inline.split()))
        elif language == "python":
            found.append(Example("file" if _FILE_NAME.match(block) else "python", block))
        elif language in _SHELLS:
            found += [_command(line) for line in block.replace("\\\n", " ").splitlines()]
        else:
            assert language in _NOT_CODE, f"No test runs a block of {language}."
    return [example for example in found if example.text]


def _command(line):
    words = shlex.split(line.strip().removeprefix("$ "), comments=True)
    if not words:
        return Example("setup", "")
    assert words[0] in _PROGRAMS, f"No test runs: {line}\nMark a block of output as ```text."
    assert not {"&", "&&", "|", ">", ";"} & set(words), f"Write one command on a line: {line}"
    return Example(_PROGRAMS[words[0]], shlex.join(words))


def _inline(span):
    """In running text, a name such as `bridge-server tune`, or a form with CAPITALS, is none."""
    words = span.split()
    if not words or words[0] not in _PROGRAMS or _PLACEHOLDER.search(span):
        return []
    return [_command(span)] if len(words) > (1 if words[0] == "make" else 2) else []


# What an example calls `sim` or `env`.
_PRELUDE = """
import gymnasium

class Pole:
    env = gymnasium.make("CartPole-v1")
    observation_space, action_space = env.observation_space, env.action_space

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed, options=options)[0]

    def step(self, action):
        observation, reward, self.fell, timed_out, _ = self.env.step(action)
        return observation, reward, self.fell or timed_out

sim, env = Pole(), Pole.env
"""
_CARTPOLE = ["bridge-client", "gym", "CartPole-v1", "--num-envs", "16"]


class Reader(contextlib.ExitStack):
    """Types examples in one folder, with free ports. `output` has what the commands printed.

    Training is cut short after an iteration, unless `in_full` is set.
    A server that waits for simulators stays up for the next example. Where an example needs a
    server and the page has started none, it gets one with PPO.
    """

    def __init__(self, folder: Path, *, in_full: bool = False) -> None:
        super().__init__()
        self.output = ""
        self._stop = [] if in_full else ["--stop-steps", "1"]
        self._folder, self._address = folder, free_address()
        self._server: Process | None = None
        self._is_serving = False
        self._where = {"cwd": folder, "env": {"BRIDGE_ADDRESS": self._address}}
        for name in ("sims", ".gazebo"):
            (folder / name).symlink_to(ROOT / name)

    def follow(self, examples) -> None:
        for kind, text in examples:
            text = _DEFAULT_PORT.sub(self._address, text)
            if kind == "python":
                self._run([sys.executable, "-c", _PRELUDE + text], bool(_CONNECTS.search(text)))
            elif kind == "file":
                (self._folder / _FILE_NAME.match(text)[1]).write_text(text)
            elif kind == "bridge":
                self._type(shlex.split(text))
        self._end_server()

    def _type(self, words) -> None:
        command = words[1] if words[1:] and not words[1].startswith("-") else "train"
        if words[0] == "python" and command.endswith(".py"):
            self._run(words, bool(_CONNECTS.search((self._folder / command).read_text())))
        elif words[0] != "bridge-server":
            is_alone = bool({"--check", "--policy", "--help", "-h"} & set(words))
            if words[0] == "bridge-client" and (self._is_serving or "--policy" in words):
                words = [*words, "--episodes", "2"]
            self._run(words, needs_server=not is_alone)
        elif command in ("status", "set"):
            if command == "set" and self._is_serving:
                self._stop_server()
            self._need_server()
            run(*words, **self._where)
        elif command in ("train", "tune", "serve") and not {"--help", "-h"} & set(words):
            self._start_server(words, is_serving=command == "serve")
        else:
            self._run(words, needs_server=False)

    def _run(self, words, needs_server) -> None:
        if needs_server:
            self._need_server()
        else:
            self._end_server()
        self.output += run(*words, **self._where)
        if needs_server and not self._is_serving:
            self._stop_server()

    def _need_server(self) -> None:
        if self._server is None:
            self._start_server(["bridge-server", "--algo", "PPO"], is_serving=False)

    def _start_server(self, words, is_serving) -> None:
        self._end_server()
        words = [*words, "--listen", self._address, *([] if is_serving else self._stop)]
        for flag in {"--http", "--policy-server"} & set(words):
            words += [flag, "127.0.0.1:0"]
        server = self.enter_context(Process(*words, **self._where))
        self._server, self._is_serving = server, is_serving
        ready = "Serving the" if is_serving else "is waiting for a simulator, such as"
        server.wait_until(lambda: ready in server.output or server.popen.poll() is not None, ready)
        if ready not in server.output:  # It had simulators of its own, or needed none.
            self._stop_server()

    def _end_server(self) -> None:
        """A later example may want the checkpoint of a server that nobody has played for."""
        if self._server is not None and not self._is_serving:
            run(*_CARTPOLE, **self._where)
        self._stop_server()

    def _stop_server(self) -> None:
        server, self._server, self._is_serving = self._server, None, False
        if server is None:
            return
        server.popen.terminate()
        assert server.wait() == 0, server.output
        assert "Traceback" not in server.output, server.output
        if "Stopped: " in server.output:
            run_dir = re.search("Run directory: (.*)", server.output)[1]
            assert read_metrics(self._folder / run_dir), server.output
