"""The wait for a server that does not answer."""

import logging
import re
import threading
import time

from bridge_client.errors import BridgeError, ServerUnavailable
from bridge_client.transport.channel import Endpoint

logger = logging.getLogger("bridge_client")

RETRY_S = 0.1
SLOW_REPLY_S = 60.0
_QUIET_WAIT_S = 1.0
_REMINDER_S = 30.0
# gRPC tells a bad certificate from an absent server only in words.
_UNTRUSTED = re.compile("CERTIFICATE_VERIFY_FAILED|not in peer certificate|Hostname Verification")


class Wait:
    def __init__(self, endpoint: Endpoint, timeout_s: float, closed: threading.Event) -> None:
        self.until = time.monotonic() + timeout_s
        self._endpoint, self._timeout_s, self._closed = endpoint, timeout_s, closed
        self._remind_at = time.monotonic() + _QUIET_WAIT_S

    def pause(self, details: str, *, give_up: bool = False) -> None:
        """Takes gRPC's words for a failed attempt. It returns when another is due, or raises."""
        address, reason = self._endpoint.address, self._explain(details)
        if give_up or time.monotonic() >= self.until:
            raise ServerUnavailable(
                f"No server answered at {address} within {self._timeout_s:g} s{reason}. "
                "Start bridge-server, or check the address."
            )
        if time.monotonic() >= self._remind_at:
            logger.warning("Waiting for a server at %s%s ...", address, reason)
            self._remind_at = time.monotonic() + _REMINDER_S
        if self._closed.wait(RETRY_S):
            raise BridgeError("The client is closed.")

    def _explain(self, details: str) -> str:
        """Says why a dial failed, unless the port is just closed. Raises if waiting cannot help."""
        if "refused" in details:
            return ""
        if _UNTRUSTED.search(details):
            raise BridgeError(
                f"The certificate of the server at {self._endpoint.address} is not trusted. tls_ca "
                f"(--tls-ca) must vouch for it, and it must name that host. ({details})"
            )
        if not re.search("closed|reset|handshake|broken pipe", details, re.IGNORECASE):
            return f" ({details})"
        if self._endpoint.credentials is None:
            return f" ({details}; a server with TLS needs tls_ca)"
        return f" ({details}; the server may have no TLS, or want a client certificate)"
