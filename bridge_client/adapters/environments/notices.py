"""What the user is told once, however many copies and episodes give cause."""

import functools
import logging

logger = logging.getLogger("bridge_client")


@functools.cache
def notify(text: str) -> None:
    logger.warning("%s", text)
