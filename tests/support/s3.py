"""A real S3-compatible server on loopback: SeaweedFS, from conda-forge's `seaweedfs`."""

import json
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from uuid import uuid4

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

KEY_ID, SECRET = "test-key-id", "test-secret-key"


def find_free_ports(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The URL of a server that has the bucket `perdure`."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (`weed`) is not on PATH")
    directory = tmp_path_factory.mktemp("weed")
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{component}.port{kind}"
        for component in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    command = [
        *shlex.split("weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false"),
        *shlex.split("-s3 -s3.config=s3.json -s3.port.iceberg=0 -master.peers=none"),
        *shlex.split("-master.volumeSizeLimitMB=256 -volume.max=0 -volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            _wait_until_writable(url, server, directory / "log")
            yield url
        finally:
            server.kill()


def _wait_until_writable(url, server, log):
    # SeaweedFS makes a bucket at an admin's first write to it.
    store = S3Store(
        "perdure",
        endpoint=url,
        access_key_id=KEY_ID,
        secret_access_key=SECRET,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(BaseError, FileNotFoundError):
            store.put("ready", b"yes")
            return
        time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture
def s3_environment(s3_server):
    """The variables that give a test a prefix of its own."""
    return {
        "PERDURE_STORAGE": f"s3://perdure/{uuid4().hex}",
        "AWS_ENDPOINT_URL": s3_server,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }
