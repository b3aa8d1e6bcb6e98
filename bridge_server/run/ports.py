"""A command's ports: the main one, which a signal interrupts, and those for HTTP."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

from bridge_server.errors import Interrupted
from bridge_server.run.listening import open_listener
from bridge_server.run.stopping import Stop
from bridge_server.run.terminal import Terminal
from bridge_server.web.curves import Curves


class Ports:
    def __init__(
        self, options: Mapping[str, Any], stop: Stop, former_address: str | None = None
    ) -> None:
        self.listener = open_listener(options, former_address)
        self.curves = Curves()
        self.finished = False  # Whether `close` tells the clients that the run is over.
        self._options, self._stop = options, stop
        self._ending = ("stopped", "")
        self._web = contextlib.ExitStack()
        stop.wake_with(self.listener.hub.interrupt)

    def open_web(self, title: str, terminal: Terminal) -> None:
        if self._options.get("http"):
            from bridge_server.web.page import Page

            page = Page(self._options["http"], self.listener, self.curves, title)
            self._web.callback(page.close)
            self._web.callback(lambda: page.end(*self._ending))
            token = self.listener.security.token
            hint = " (any user name; the password is the token)" if token else ""
            terminal.say(f"Live page: {page.url}/{hint}", "bold")
        if self._options["policy_server"]:
            from bridge_server.web.policy_server import PolicyServer

            server = PolicyServer(self._options["policy_server"], self.listener)
            self._web.callback(server.close)
            terminal.say(f"For RLlib's PolicyClient: {server.url}", "bold")

    def close(self) -> None:
        """An error that is being raised meanwhile is why the run ends."""
        if (error := sys.exc_info()[1]) and not isinstance(error, Interrupted):
            self._ending = "failed", f"The run failed: {error}"
        elif self.finished:
            self._ending = "finished", f"The run is over: {self._stop.reason}."
        else:
            self._ending = "stopped", f"The server was stopped by {self._stop.reason}."
        with self._web:
            self.listener.close(self.finished)
