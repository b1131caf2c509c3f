"""Connecting to a cluster with mutual TLS, through a proxy in front of the test server."""

import asyncio
import ssl
import uuid

import pytest

import perdure
from perdure.worker.process import start_worker
from support.graphs import agent, chain
from support.network import SERVER_NAME, relay_connection, write_certificate


async def test_the_temporal_tls_environment_variables_apply(
    isolated_project, shared_server, tmp_path, monkeypatch
):
    cert, key = write_certificate(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def forward_connection(reader, writer):
        await relay_connection(reader, writer, *shared_server[1].split(":"))

    proxy = await asyncio.start_server(forward_connection, "127.0.0.1", 0, ssl=context)
    monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("PERDURE_TASK_QUEUE", uuid.uuid4().hex)
    with pytest.raises(perdure.PerdureError, match="TLS settings"):
        async with perdure.connect() as client:
            await client.runs()
    settings = {
        "SERVER_CA_CERT_PATH": cert,
        "CLIENT_CERT_PATH": cert,
        "CLIENT_KEY_PATH": key,
        "SERVER_NAME": SERVER_NAME,
    }
    isolated_project.write_file(
        "".join(f"TEMPORAL_TLS_{name}={value}\n" for name, value in settings.items()), ".env"
    )
    async with start_worker(isolated_project.directory, None, print), perdure.connect() as client:
        run = await client.start(isolated_project.write_file(chain(agent("A"))), "t")
        assert (await run.result()).output == "A(t)"
    proxy.close()
