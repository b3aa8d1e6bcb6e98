"""Open the HTTP ports as the options say."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from bridge_server.run.terminal import Terminal
from bridge_server.web.curves import Curves

if TYPE_CHECKING:
    from bridge_server.transport.listener import Listener


@contextlib.contextmanager
def web_ports(
    options: Mapping[str, Any], listener: "Listener", curves: Curves, title: str, terminal: Terminal
) -> Iterator[None]:
    from bridge_server.web.port import Access

    # As the main port has them: the token's file may be a pipe, which can be read only once.
    access = Access(**{own.name: listener.plan.options[own.name] for own in fields(Access)})
    with contextlib.ExitStack() as stack:
        if options["http"]:
            from bridge_server.web.page import Page

            page = Page(options["http"], access, listener, curves, title)
            stack.callback(page.close)
            hint = " (any user name; the password is the token)" if access.token else ""
            terminal.say(f"Live page: {page.url}/{hint}", "bold")
        if options["policy_server"]:
            from bridge_server.web.policy_server import PolicyServer

            server = PolicyServer(options["policy_server"], access, listener)
            stack.callback(server.close)
            terminal.say(f"For RLlib's PolicyClient: {server.url}", "bold")
        yield
