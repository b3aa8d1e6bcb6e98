"""Certificates for TLS, made with openssl."""

import shutil
import subprocess

import pytest


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Gives the tls_cert and tls_key of a name. All but "stranger" are signed by "ca"."""
    if shutil.which("openssl") is None:
        pytest.skip("needs the openssl command")
    folder = tmp_path_factory.mktemp("pem")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    here = "-addext subjectAltName=IP:127.0.0.1"
    for name, more in {
        "ca": "",
        "server": f"{signed} {here}",
        "client": signed,
        "stranger": here,
    }.items():
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return lambda name: {"tls_cert": folder / f"{name}.pem", "tls_key": folder / f"{name}.key"}
