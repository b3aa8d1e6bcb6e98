"""Keep the garbage collector away from Ray's and torch's own objects."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """What is made in this block stays for good.

    To walk it slows the start, and later stalls the answers at each full collection.
    """
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
