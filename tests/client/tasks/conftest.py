import pytest

from bridge_client.tasks import task_file
from bridge_client.tasks.env import TaskEnv
from tests.client.tasks.one_copy import OneCopy
from tests.client.tasks.puppet import Puppet

PLAIN = {
    "step": "0.1",
    "horizon": "4",
    "act": "{joint_force: FL_hip, max: 10}",
    "observe": "{joint_position: FL_hip}",
}


@pytest.fixture
def make_env(tmp_path):
    """A puppet's env for PLAIN, with the given keys changed, added or (None) removed."""

    def make(count=1, backend=Puppet, deploy=False, **changes):
        lines = (f"{key}: {text}\n" for key, text in {**PLAIN, **changes}.items() if text)
        (tmp_path / "task.yaml").write_text("".join(lines))
        return TaskEnv(task_file.read(tmp_path / "task.yaml"), backend(count), deploy=deploy)

    return make


@pytest.fixture
def one(make_env):
    """The only copy, and its puppet."""

    def make(**changes):
        env = make_env(**changes)
        return OneCopy(env), env.backend

    return make
