"""The environment of every test, and of every process that a test starts."""

import os
import sys

# Left alone, Ray probes an outside address, binds the LAN interface and reports usage.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# Tests run side by side, and their networks are too small to gain from threads.
for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[name] = "1"

for name in ("BRIDGE_ADDRESS", "BRIDGE_TOKEN", "RAY_ADDRESS"):
    os.environ.pop(name, None)

os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])

pytest_plugins = [
    "tests.support.certificates",
    "tests.support.fixtures",
    "tests.support.own_process",
]
