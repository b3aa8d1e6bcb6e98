"""Exported policies, with an episode that the server's own model answered."""

import json

import numpy as np

from bridge_client import Policy
from tests.support.processes import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


def path_of(kind):
    return FIXTURES / "policy_1" / f"{kind}.onnx"


def spaces_of(kind):
    """Arguments for `connect`."""
    declaration = Policy.load(path_of(kind)).graph.declaration
    if declaration.multi_agent:
        return {"roles": declaration.roles}
    return declaration.roles["default"]._asdict()


def connect_local(server, kind="impala", upload_rows=16, **options):
    """The policy "impala" suits the counter simulator."""
    server.publish(path_of(kind).read_bytes(), upload_rows)
    return server.connect(**spaces_of(kind), inference_mode="local", **options)


def recorded(kind):
    """The episode's observations and greedy actions."""
    episode = json.loads((FIXTURES / "format_1" / f"{kind}.json").read_text())
    return episode["observations"], episode["actions"]


def assert_close(got, expected):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_close(got[key], expected[key])
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
