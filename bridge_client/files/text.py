"""Bytes to text, however an editor saved them."""

import math

import charset_normalizer


def decode(data: bytes) -> str | None:
    """Reads UTF-8, UTF-16 or UTF-32 with its mark, or Windows-1252. Returns None for others."""
    match = charset_normalizer.from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        # Take the first that decodes. By how plausible the text looks, a short file in UTF-8
        # can pass for Windows-1252, and one in Windows-1252 for no text at all.
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    return None if match is None else str(match)
