import sys

import pytest

import bridge_client
from bridge_server import BridgeEnv, BridgeParallelEnv, BridgeVectorEnv, ConfigError
from tests.server.envs.simulators import ANY_PORT, COUNTER, playing
from tests.support.processes import free_address, run


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        (BridgeEnv, {"num_sim": 2}, 'no key "num_sim". Did you mean "num_sims"'),
        (BridgeEnv, {"timeout": 2}, 'Did you mean "timeout_s"'),
        (BridgeEnv, {"zzz": 2}, "The keys are insecure, listen"),
        (BridgeEnv, "127.0.0.1:0", "config: expected a mapping"),
        (BridgeEnv, {"listen": 9900}, "listen: expected HOST:PORT"),
        (BridgeEnv, {"timeout_s": 0}, "timeout_s: expected seconds above 0"),
        (BridgeEnv, {"timeout_s": float("nan")}, "timeout_s: expected seconds above 0"),
        (BridgeEnv, {"sim": print}, "sim: expected a command"),
        (BridgeEnv, {"num_sims": 2}, "nothing to launch"),
        (BridgeEnv, {"insecure": "no"}, "insecure: expected true or false"),
        (BridgeEnv, {"token": b"secret"}, "token: expected text, got a bytes"),
        (BridgeEnv, {"tls_cert": "server.pem"}, "TLS needs both"),
        (BridgeEnv, {"num_envs": 2}, "num_envs is for BridgeVectorEnv"),
        (BridgeVectorEnv, {"num_envs": 0}, "num_envs: expected a whole number of 1 or more"),
        (BridgeVectorEnv, {"autoreset_mode": "Disabled"}, 'expected "NextStep" or "SameStep"'),
    ],
)
def test_a_wrong_config_names_the_key(kind, config, message):
    with pytest.raises(ConfigError, match=message):
        kind(config)


def test_environments_share_a_port_until_the_last_one_closes():
    first, second = BridgeEnv(ANY_PORT), BridgeEnv(ANY_PORT)
    with playing(BridgeEnv(ANY_PORT, listen=first.address), "gym", "CartPole-v1") as third:
        assert first.address == second.address == third.address
        seen = first.reset(seed=4)[0]
        assert first.action_space is not second.action_space
        first.close()
        first.close()
        second.close()
        assert (third.reset(seed=4)[0] == seen).all()


def test_other_settings_get_another_port_or_an_error():
    with BridgeEnv(ANY_PORT) as first, BridgeEnv(ANY_PORT, max_clients=3) as second:
        assert first.address != second.address
        with pytest.raises(ConfigError, match='open, with another "max_clients"'):
            BridgeEnv(listen=second.address, max_clients=4)
        with pytest.raises(ConfigError, match="another number of agents"):
            BridgeParallelEnv(listen=first.address)


def test_the_token_and_the_limits_hold():
    with BridgeEnv(ANY_PORT, token="open-sesame", max_message_bytes=5000) as env:
        with pytest.raises(bridge_client.BridgeError, match="token is missing or wrong"):
            bridge_client.connect(env.address, **COUNTER)
        with bridge_client.connect(env.address, token="open-sesame", **COUNTER) as client:
            assert env.observation_space == COUNTER["observation_space"]
            assert client._session._connection.welcome.max_message_bytes == 5000


def test_runner_n_listens_on_the_port_plus_n():
    class Context(dict):
        worker_index = 3

    address = free_address()
    below = f"127.0.0.1:{int(address.rpartition(':')[2]) - 3}"
    with BridgeEnv(Context(listen=below)) as env:
        assert env.address == address


def test_the_adapters_need_no_ray_torch_or_pettingzoo():
    script = """
import sys
sys.modules.update(ray=None, torch=None, pettingzoo=None)
from bridge_server import BridgeEnv, BridgeVectorEnv
BridgeEnv(listen="127.0.0.1:0").close()
from bridge_server import BridgeParallelEnv
"""
    assert 'pip install ".[pettingzoo]"' in run(sys.executable, "-c", script, status=1)
