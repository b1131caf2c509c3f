"""A TLS certificate and a TCP relay, for tests that put a proxy in front of a server."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SERVER_NAME = "temporal.test"
NON_LOCALHOST_ADDRESS = "127.0.0.2"
"""A loopback address that Perdure does not treat as localhost."""


def write_certificate(directory):
    """Write a self-signed certificate for CA, server and client. Return (cert path, key path)."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    names = [x509.DNSName(SERVER_NAME), x509.IPAddress(ip_address(NON_LOCALHOST_ADDRESS))]
    validity_period = (now - timedelta(days=1), now + timedelta(days=1))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *validity_period)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (directory / "cert").write_bytes(certificate.public_bytes(pem))
    (directory / "key").write_bytes(
        key.private_bytes(pem, key_format, serialization.NoEncryption())
    )
    return str(directory / "cert"), str(directory / "key")


async def _copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


async def relay_connection(reader, writer, host, port):
    upstream_reader, upstream_writer = await asyncio.open_connection(host, port)
    await asyncio.gather(
        _copy_stream(reader, upstream_writer), _copy_stream(upstream_reader, writer)
    )
