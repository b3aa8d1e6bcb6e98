"""Trains the rows of the learning suite that have no result yet, and reports on them."""

import argparse
import dataclasses
import hashlib
import json
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import processes
from benchmarks.suite import report
from benchmarks.suite.rows import ROWS, Row

# Results count only while this code, which decides what is learned, stays as it was.
_LEARNING_CODE = ("algorithms", "learning", "models")


def result_file(folder: Path, row: Row, seed: int) -> Path:
    digest = hashlib.sha256(repr(dataclasses.replace(row, seeds=0)).encode())
    for part in () if row.peer else _LEARNING_CODE:
        for path in sorted((processes.ROOT / "bridge_server/rllib" / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return folder / f"{row.name}-{seed}-{digest.hexdigest()[:8]}.json"


def read(file: Path) -> report.Run:
    return report.Run(**json.loads(file.read_text()))


def train(row: Row, seed: int, file: Path, stop: threading.Event) -> None:
    log = file.with_suffix(".log")
    recorded = file
    if row.taught:
        teacher = row.needs()[-1]
        files = (result_file(file.parent, teacher, number) for number in range(teacher.seeds))
        recorded = max(files, key=lambda own: read(own).peak)
    recording = recorded.with_suffix(".episodes")
    command = processes.module("suite.run", row.name, seed, file, recording)
    with processes.launched(*command, log=log) as run:
        while run.poll() is None and not stop.wait(0.2):
            pass
    if not (file.exists() or stop.is_set()):
        raise SystemExit(f"{row.name}, seed {seed}, failed. See {log}.")
    print(f"{row.name}, seed {seed}: {'done' if file.exists() else 'stopped'}.", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("rows", nargs="*", help="only the rows whose name starts like one of these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--results", type=Path, default=Path("runs/learning"), help="their folder")
    arguments = parser.parse_args()
    starts, folder = tuple(arguments.rows), arguments.results.resolve()
    if unknown := [own for own in starts if not any(row.name.startswith(own) for row in ROWS)]:
        parser.error(f"no row starts with {unknown[0]}. Rows: {' '.join(r.name for r in ROWS)}")
    asked = [row for row in ROWS if row.name.startswith(starts or "")]
    rows = [row for row in ROWS if row in asked or any(row in own.needs() for own in asked)]
    folder.mkdir(parents=True, exist_ok=True)
    files = {row.name: [result_file(folder, row, n) for n in range(row.seeds)] for row in rows}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop = threading.Event()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        processes.prepare(Path(scratch))
        try:
            due = [(r, n, f) for r in rows for n, f in enumerate(files[r.name]) if not f.exists()]
            for taught in (False, True):
                list(
                    pool.map(
                        lambda run: train(*run, stop), [r for r in due if r[0].taught == taught]
                    )
                )
        except KeyboardInterrupt:
            raise SystemExit("Stopped. The same command goes on from here.") from None
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    results = {name: [read(file) for file in own] for name, own in files.items()}
    print(report.table(rows, results))
    if not all(row.stops or row.peer for row in rows):
        report.plot(rows, results, folder / "learning.png")
    return int(any(report.misses(row, results) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
