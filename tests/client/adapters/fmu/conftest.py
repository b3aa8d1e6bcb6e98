import contextlib

import pytest

from bridge_client.adapters.fmu import env as fmu_env
from bridge_client.adapters.fmu.model import Model
from bridge_client.tasks.task_file import read
from tests.client.adapters.fmu import units
from tests.client.tasks.one_copy import OneCopy

PLAIN = {
    "step": "0.5",
    "horizon": "4",
    "act": "u",
    "observe": "x",
    "reward": "{variable: x}",
}


@pytest.fixture(scope="session")
def tanks(tmp_path_factory):
    return units.build_python(units.EXAMPLE / "tanks.py", tmp_path_factory.mktemp("tanks"))


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    return units.build_c("plant", "plant.xml", 3, tmp_path_factory.mktemp("plant"))


@pytest.fixture
def task_file(tmp_path):
    """Writes a task for the plant: PLAIN, with the given keys changed, added or (None) removed."""

    def write(**changes):
        lines = (f"{key}: {text}\n" for key, text in {**PLAIN, **changes}.items() if text)
        (tmp_path / "task.yaml").write_text("".join(lines))
        return tmp_path / "task.yaml"

    return write


@pytest.fixture
def open_copies():
    """Gives the model and its copies, as the command makes them."""
    with contextlib.ExitStack() as stack:

        def opened(unit, path, count=1):
            model = stack.enter_context(contextlib.closing(Model(unit)))
            env = stack.enter_context(fmu_env.open_env(model, read(path), count))
            return model, [OneCopy(env, copy) for copy in range(count)]

        yield opened


@pytest.fixture
def open_env(open_copies):
    return lambda unit, task: open_copies(unit, task)[1][0]


@pytest.fixture
def plant_env(plant, task_file, open_env):
    return lambda **changes: open_env(plant, task_file(**changes))
