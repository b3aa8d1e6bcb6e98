"""An option is checked alike, wherever it is given."""

import numpy as np
import pytest

from bridge_server import cli
from bridge_server.config import run_config
from bridge_server.envs.config import read_config
from bridge_server.errors import ConfigError
from bridge_server.tune.trial_config import options_of


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("num_sims", 0, "expected a whole number of 1 or more"),
        ("max_clients", 2**31, "expected a whole number up to 2,147,483,647"),
        ("max_message_bytes", 2**31, "expected a size under 2 GiB"),
        ("listen", "localhost:99000", "expected HOST:PORT"),
        ("tls_key", "keys\x07", "expected a path with no control character"),
    ],
)
def test_a_wrong_value_gets_the_same_answer_everywhere(tmp_path, capsys, name, value, expected):
    flag = "--" + name.replace("_", "-")
    assert cli.main([flag, str(value)]) == 2
    assert f"{flag}: {expected}" in capsys.readouterr().err
    path = tmp_path / "c.yaml"
    path.write_text(f'{name}: "{value}"'.replace("\x07", r"\a"))
    with pytest.raises(ConfigError, match=f"line 1: {name}: {expected}"):
        run_config.read(path, 2**20)
    with pytest.raises(ConfigError, match=f"^{name}: {expected}"):
        options_of({name: value})
    with pytest.raises(ConfigError, match=f"^{name}: {expected}"):
        read_config({name: value}, {})


def test_python_code_may_give_its_own_objects(tmp_path):
    given = {"sim": ["a", 1], "num_sims": np.int64(2), "insecure": np.True_, "tls_ca": tmp_path}
    meant = {"sim": ["a", 1], "num_sims": 2, "insecure": True, "tls_ca": str(tmp_path)}
    assert repr(sorted(read_config(given, {}).shared.items())) == repr(sorted(meant.items()))
    assert {name: options_of(given)[name] for name in given} == meant
