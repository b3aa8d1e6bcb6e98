"""The live page, and /metrics. They only read."""

import json
import re
from http import HTTPStatus
from importlib import resources
from typing import Any

from bridge_server.transport.listener import Listener
from bridge_server.web import prometheus
from bridge_server.web.camera import Camera
from bridge_server.web.curves import Curves
from bridge_server.web.port import Port, Refusal, Request, Response

_MOST_CONNECTIONS = 128
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chart.js": ("chart.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


class Page(Port):
    flag, method = "--http", "GET"

    def __init__(self, address: str, listener: Listener, curves: Curves, title: str) -> None:
        self._listener, self._curves, self._title = listener, curves, title
        self._camera = Camera(listener.hub)
        security = listener.security
        public = security.guarded or security.insecure
        super().__init__(
            address, security, may_be_public=public, most_connections=_MOST_CONNECTIONS
        )
        listener.hub.add_tap(self._camera)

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
            # As pairs, because JavaScript reorders keys that look like numbers.
            stats = list(self._curves.stats().items())
            return _json({"returns": self._curves.returns(), "stats": stats})
        if (match := re.fullmatch(r"/camera/([0-9])\.png", path)) and (
            png := self._camera.png(int(match[1]))
        ):
            return Response(png, "image/png")
        raise Refusal(HTTPStatus.NOT_FOUND, "There is nothing here. The page is at /.")

    def _state(self) -> dict[str, Any]:
        status = self._listener.control.status()
        if status["state"] == "serving":  # Every episode is an evaluation then.
            rate = sum(about["steps_per_s"] for about in status["simulators"])
            status = status | status["evaluation"] | {"steps_per_s": rate}
        return {key: value for key, value in status.items() if key != "settings"} | {
            "title": self._title,
            "address": self._listener.address,
            "cameras": self._camera.describe(),
            "curves_version": self._curves.version,
        }


def _json(value: Any) -> Response:
    # Python writes NaN and Infinity, at which a browser's parser would stop.
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return Response(json.dumps(finite).encode(), "application/json")
