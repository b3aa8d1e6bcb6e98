"""metrics.jsonl across a crash and a full disk."""

import json
import resource

import pytest

from bridge_server.run.metrics_log import MetricsLog
from tests.support.processes import read_metrics


def result(iteration):
    return {"iteration": iteration, "env_steps": 100 * iteration, "stats": {"[a] b": 1e300}}


@pytest.mark.parametrize("torn", [b"", b'{"iteration": 5, "env', b"\0\0\0\n", b"\xff"])
def test_it_is_cut_back_to_the_checkpoint(tmp_path, torn):
    lines = "".join(json.dumps(result(n)) + "\n" for n in range(1, 5))
    (tmp_path / "metrics.jsonl").write_bytes(lines.encode() + torn)
    log = MetricsLog(tmp_path)
    assert log.cut_back(iteration=2, env_steps=200) == 200
    log.append(result(3))
    log.close()
    assert read_metrics(tmp_path) == [result(1), result(2), result(3)]


def test_lines_that_could_not_be_written_follow_later(tmp_path, caplog):
    log = MetricsLog(tmp_path)
    log.append(result(1))
    whole = (tmp_path / "metrics.jsonl").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) + 10, limits[1]))
    try:
        log.append(result(2))
        log.append(result(3))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "metrics.jsonl").read_bytes() == whole
    assert caplog.text.count("Training goes on") == 1
    log.append(result(4))
    log.close()
    assert read_metrics(tmp_path) == [result(n) for n in range(1, 5)]
