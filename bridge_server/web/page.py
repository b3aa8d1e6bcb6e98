"""The live page, and /metrics. They only read."""

import json
import re
import threading
import time
from http import HTTPStatus
from importlib import resources
from typing import Any

from bridge_server.transport.listener import Listener
from bridge_server.web import prometheus
from bridge_server.web.camera import Camera
from bridge_server.web.curves import Curves
from bridge_server.web.port import Port, Refusal, Request, Response

_MOST_CONNECTIONS = 128
_ENDING_WAIT_S = 15.0
_LAST_ANSWER_S = 0.3
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chart.js": ("chart.js", "text/javascript"),
    "/elements.js": ("elements.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


class Page(Port):
    flag, method = "--http", "GET"

    def __init__(self, address: str, listener: Listener, curves: Curves, title: str) -> None:
        self._listener, self._curves, self._title = listener, curves, title
        self._camera = Camera(listener.hub)
        self._ending: dict[str, str] = {}
        self._ended = threading.Event()
        self._is_watched = False
        security = listener.security
        public = security.guarded or security.insecure
        super().__init__(
            address, security, may_be_public=public, most_connections=_MOST_CONNECTIONS
        )
        listener.hub.add_tap(self._camera)

    def end(self, state: str, reason: str) -> None:
        """Tells the open pages how the run ended, since they cannot ask once the port is closed."""
        self._ending = {"state": state, "reason": reason}
        self._ended.set()
        if self._is_watched:
            time.sleep(_LAST_ANSWER_S)

    def answer(self, request: Request) -> Response:
        path = request.path.partition("?")[0]
        if path in _FILES:
            name, kind = _FILES[path]
            file = resources.files("bridge_server.web") / "static" / name
            return Response(file.read_bytes(), f"{kind}; charset=utf-8")
        if path == "/metrics":
            return prometheus.scrape(self._listener.control.status())
        if path == "/state.json":
            return _json(self._state())
        if path == "/curves.json":
            return _json(self._all_curves())
        if path == "/ending.json":
            self._is_watched = True
            ended = self._ended.wait(_ENDING_WAIT_S)
            return _json({"state": self._state(), "curves": self._all_curves()} if ended else None)
        if (match := re.fullmatch(r"/camera/([0-9])\.png", path)) and (
            png := self._camera.png(int(match[1]))
        ):
            return Response(png, "image/png")
        raise Refusal(HTTPStatus.NOT_FOUND, "There is nothing here. The page is at /.")

    def _all_curves(self) -> dict[str, Any]:
        # As pairs, because JavaScript reorders keys that look like numbers.
        return {"returns": self._curves.returns(), "stats": list(self._curves.stats().items())}

    def _state(self) -> dict[str, Any]:
        status = self._listener.control.status()
        if status["state"] == "serving":  # Every episode is an evaluation then.
            status = status | status["evaluation"] | {"evaluation": {}}
        if self._ending:
            status = status | self._ending | {"simulators": [], "steps_per_s": None, "notes": []}
        return {key: value for key, value in status.items() if key != "settings"} | {
            "title": self._title,
            "address": self._listener.address,
            "departed": self._listener.hub.departures.describe(),  # Also while it starts.
            "cameras": self._camera.describe(),
            "curves_version": self._curves.version,
        }


def _json(value: Any) -> Response:
    # Python writes NaN and Infinity, at which a browser's parser would stop.
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return Response(json.dumps(finite).encode(), "application/json")
