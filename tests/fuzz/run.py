"""Fuzzes one reader of untrusted bytes: python -m tests.fuzz.run TARGET CPU_SECONDS

A target is a module beside this one, with `SEEDS`, `check(data)` and `mutate(data, rng)`. An input
that fails is kept in runs/fuzz/TARGET; give its path in place of the seconds to run it again.
"""

import importlib
import logging
import os
import random
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import atheris

MEMORY_MB = 2048
HANG_S = 30


def main(name: str, seconds_or_file: str) -> None:
    with atheris.instrument_imports(include=["bridge_client", "bridge_server", "pickletools"]):
        target = importlib.import_module(f"tests.fuzz.{name}")
    logging.disable(logging.WARNING)
    # libFuzzer looks at the memory only once a second, and a huge array is filled sooner.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MEMORY_MB * 2**20,) * 2)
    if Path(seconds_or_file).is_file():
        target.check(Path(seconds_or_file).read_bytes())
        return
    corpus = Path("runs", "fuzz", name, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{index}").write_bytes(seed)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        """Half of the changes keep to the format, which blind ones seldom get past."""
        rng = random.Random(seed)
        changed = rng.random() < 0.5 and target.mutate(data, rng)
        return changed[:max_size] if changed else atheris.Mutate(data, max_size)

    flags = [f"-rss_limit_mb={MEMORY_MB}", f"-timeout={HANG_S}", "-max_len=16384"]
    flags += [f"-artifact_prefix={corpus.parent}/", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *flags], target.check, custom_mutator=mutate)
    threading.Thread(target=_stop_after, args=(float(seconds_or_file),), daemon=True).start()
    atheris.Fuzz()


def _stop_after(cpu_seconds: float) -> None:
    """libFuzzer's own limit is on the wall clock, which says little on a busy machine."""
    while time.process_time() < cpu_seconds:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGUSR1)  # It then ends with 0.


if __name__ == "__main__":
    main(*sys.argv[1:])
