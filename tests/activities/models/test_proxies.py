"""Model requests through HTTP and SOCKS proxies."""

import asyncio
import os
import socket
import ssl
from base64 import b64encode

import pytest

from perdure.activities.runtime.http_client import create_http_client
from perdure.errors import StepError
from support.graphs import agent, chain
from support.network import NON_LOCALHOST_ADDRESS, relay_connection, write_certificate


@pytest.fixture(autouse=True)
def _clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def unreachable_proxy(monkeypatch):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"me:proxy-password@127.0.0.1:{unlistened_socket.getsockname()[1]}"
        monkeypatch.setenv("HTTP_PROXY", f"http://{address}")
        monkeypatch.setenv("ALL_PROXY", f"socks5://{address}")
        yield


@pytest.fixture
async def tls_proxy(harness, tmp_path, monkeypatch):
    """Yield the address and received handshakes of a proxy that relays TLS only to the model."""
    cert, key = write_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", cert)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)
    handshakes = []

    async def handle_connection(reader, writer):
        handshakes.append(await reader.read(2**16))
        if handshakes[-1].startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            writer.write(b"\5\0")
            await reader.read(2**16)
            writer.write(b"\5\0\0\1" + bytes(6))
        await writer.start_tls(context)
        await relay_connection(reader, writer, *harness.model.server_address)

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", handshakes
        await harness.create_context().resources.close()


def build_non_localhost_url(model, scheme):
    return f"{scheme}://{NON_LOCALHOST_ADDRESS}:{model.server_port}/v1"


async def test_proxy_credentials_are_sent(harness, protocol, tls_proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:word@{tls_proxy[0]}")
    assert (
        await harness.call_model("x", base_url=build_non_localhost_url(harness.model, "https"))
    ).text == "(x)"
    assert b64encode(b"me:word") in tls_proxy[1][0]


async def test_base_url_credentials_become_basic_authentication(harness, protocol):
    response = await harness.call_model("x", base_url=harness.model.url.replace("//", "//me:word@"))
    assert response.text == "(x)"
    assert harness.model.calls[0].headers["Authorization"] == "Basic bWU6d29yZA=="


async def test_socks_proxy_is_used(harness, protocol, tls_proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{tls_proxy[0]}")
    assert (
        await harness.call_model("x", base_url=build_non_localhost_url(harness.model, "https"))
    ).text == "(x)"
    assert tls_proxy[1][0].startswith(b"\5")


async def test_unreachable_proxy_is_reported_without_its_password(
    harness, protocol, unreachable_proxy
):
    with pytest.raises(StepError, match=r"cannot be reached .*proxy") as failure:
        await harness.call_model("x", base_url=build_non_localhost_url(harness.model, "http"))
    assert "proxy-password" not in str(failure.value)


async def test_localhost_model_bypasses_the_proxy(harness, protocol, unreachable_proxy):
    for host in ("127.0.0.1", "localhost"):
        url = harness.model.url.replace("127.0.0.1", host)
        assert (await harness.call_model("x", base_url=url)).text == "(x)"


async def test_no_proxy_variable_is_honored(harness, unreachable_proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", f"other.test, {NON_LOCALHOST_ADDRESS}")
    with pytest.raises(
        StepError, match=f"Cannot connect to host {NON_LOCALHOST_ADDRESS}.*start the server"
    ):
        await harness.call_model("x", base_url=build_non_localhost_url(harness.model, "http"))


async def test_shared_http_client_bypasses_the_proxy_for_localhost(harness, unreachable_proxy):
    async with await create_http_client() as http_client:
        assert (await http_client.post(harness.model.url, json={})).status_code == 404


def test_run_with_local_services_bypasses_the_proxy(
    isolated_project, shared_server, unreachable_proxy
):
    """`shared_server` downloads Temporal before the proxy variables are set."""
    graph = isolated_project.write_file(chain(agent("A", role="A")))
    assert isolated_project.run_command("run", graph, "--task", "x").stdout.strip() == "A(x)"
