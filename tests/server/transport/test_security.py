"""The token, TLS, client certificates, and the Control service behind them."""

from concurrent.futures import Future

import grpc
import pytest

from bridge_client import BridgeError, ServerUnavailable
from bridge_server.errors import ConfigError, SettingError
from bridge_server.transport.control import change_settings, fetch_status
from tests.support.wire import CHOICE, ZEROS, RawClient, Server


def plays(server, **options):
    with server.connect(**options) as client:
        return client.start_episode().act(ZEROS) in CHOICE


@pytest.fixture
def ca(pem):
    return pem("ca")["tls_cert"]


def test_only_the_token_lets_a_client_in(monkeypatch):
    with Server(token="s3cret\n") as server:
        for wrong in (None, "s3cre", "S3CRET"):
            with pytest.raises(BridgeError, match="token is missing or wrong"):
                server.connect(token=wrong)
            with pytest.raises(BridgeError, match="token is missing or wrong"):
                fetch_status(server.address, token=wrong)
            with pytest.raises(BridgeError, match="token is missing or wrong"):
                change_settings(server.address, {}, token=wrong)
        with RawClient(server.address) as raw:
            assert raw.call.code() == grpc.StatusCode.UNAUTHENTICATED
        assert server.hub.declaration is None
        with RawClient(server.address, [("authorization", "Bearer s3cret")]) as raw:
            assert raw.greet().version.major == 1
        assert plays(server, token="s3cret")
        monkeypatch.setenv("BRIDGE_TOKEN", "s3cret")
        assert plays(server)


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_needs_a_token(listen, monkeypatch):
    # Were the rule broken, this test must still open nothing.
    monkeypatch.setattr("socket.socket.bind", lambda *_: pytest.fail("It tried the port."))
    with pytest.raises(ConfigError, match=r"other machines\. Give a token.*--insecure"):
        Server(listen)


def test_tls(pem, ca, monkeypatch):
    with Server(**pem("server")) as server:
        assert plays(server, tls_ca=ca)
        with pytest.raises(BridgeError, match="is not trusted"):
            server.connect(tls_ca=pem("stranger")["tls_cert"])
        with pytest.raises(ServerUnavailable, match="a server with TLS needs tls_ca"):
            server.connect(timeout_s=0)
        monkeypatch.setenv("BRIDGE_TLS_CA", str(ca))
        assert plays(server)
        assert fetch_status(server.address)["state"] == "starting"


def test_a_certificate_for_another_host_is_not_trusted(pem, ca):
    with Server(**pem("client")) as server, pytest.raises(BridgeError, match="is not trusted"):
        server.connect(tls_ca=ca)


def test_a_client_with_tls_never_falls_back_to_plain_text(server, ca):
    with pytest.raises(ServerUnavailable, match="may have no TLS"):
        server.connect(tls_ca=ca, timeout_s=0)


def test_client_certificates(pem, ca):
    with Server(**pem("server"), tls_ca=ca) as server:
        for own in ({}, pem("stranger")):
            with pytest.raises(ServerUnavailable, match="want a client certificate"):
                server.connect(tls_ca=ca, **own, timeout_s=0)
        assert server.hub.declaration is None
        assert plays(server, tls_ca=ca, **pem("client"))


def test_wrong_tls_files_are_named(pem, ca):
    cert, key = pem("server").values()
    for files, message in [
        ({"tls_cert": cert}, "TLS needs both"),
        ({"tls_ca": ca}, "TLS needs both"),
        ({"tls_cert": cert, "tls_key": pem("client")["tls_key"]}, "--tls-key: expected the unenc"),
        ({"tls_cert": cert.with_name("absent"), "tls_key": key}, "--tls-cert: cannot read"),
        ({"tls_cert": cert.parent, "tls_key": key}, "--tls-cert: cannot read"),
        ({"tls_cert": cert, "tls_key": key, "tls_ca": key}, "--tls-ca: expected certificates"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Server(**files)


def test_settings_are_changed_or_refused_by_name(server):
    def change(settings):
        future = Future()
        if "lr" in settings:
            future.set_result(settings)
        else:
            future.set_exception(SettingError(next(iter(settings)), "unknown"))
        return future

    with pytest.raises(BridgeError, match="not training"):
        change_settings(server.address, {"lr": 0.1})
    server.listener.control.change = change
    assert change_settings(server.address, {"lr": 0.1}) == {"lr": 0.1}
    with pytest.raises(ConfigError, match="rl: unknown"):
        change_settings(server.address, {"rl": 0.1})
    server.listener.close(finished=True)
    with pytest.raises(ServerUnavailable, match=server.address):
        fetch_status(server.address)
