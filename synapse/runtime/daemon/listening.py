"""Binds the daemon's one listener, and tells clients where it is."""

import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import trio

from synapse.runtime.daemon.options import Options, Refusal, StartRefused, refusing
from synapse.runtime.daemon.private_files import publish
from synapse.runtime.transport.server import is_loopback
from synapse.settings import ServerSettings
from synapse.statedir import DISCOVERY_VERSION, Discovery, StateDir, config_dir

BACKLOG = 2048  # connections that may wait to be accepted
ANY_PORT = 0

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Address:
    """Where the daemon listens."""

    host: str
    port: int
    secure: bool

    @property
    def url(self) -> str:
        """The WebSocket address for a client on this machine."""
        scheme = "wss" if self.secure else "ws"
        host = _LOOPBACK_OF_WILDCARD.get(self.host, self.host)
        if _is_ipv6(host):
            host = f"[{host}]"
        return f"{scheme}://{host}:{self.port}"


def _is_ipv6(host: str) -> bool:
    return ":" in host


def prepare_tls(options: Options, settings: ServerSettings) -> ssl.SSLContext | None:
    """Load the certificate, and publish a copy for local clients to trust. Give None where plain HTTP is allowed."""
    if not (settings.tls_certificate or settings.tls_key):
        if is_loopback(options.host) or settings.behind_tls_proxy:
            return None
        raise StartRefused(Refusal.NEEDS_TLS, f"{options.host} is not a loopback address")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    certificate = config_dir() / Path(settings.tls_certificate or "").expanduser()
    key = config_dir() / Path(settings.tls_key).expanduser() if settings.tls_key else None
    with refusing(Refusal.TLS, OSError):
        context.load_cert_chain(certificate, key, password="")  # Given no password, OpenSSL would prompt for one.
        publish(options.state_dir.certificate, _first_certificate(certificate.read_bytes()))
    return context


def _first_certificate(pem: bytes) -> bytes:
    """Give the server's own certificate, without the chain or the private key that its file may hold too."""
    certificates: list[bytes] = re.findall(b"-----BEGIN CERTIFICATE.*?END CERTIFICATE-----", pem, re.DOTALL)
    return certificates[0] + b"\n"


@asynccontextmanager
async def listen(options: Options) -> AsyncIterator[trio.SocketListener]:
    with refusing(Refusal.BIND, OSError, TypeError):  # A host name that cannot be encoded gives a TypeError.
        bound = _bind_chosen_port(options)
    with trio.socket.from_stdlib_socket(bound) as listening:
        yield trio.SocketListener(listening)


def _bind_chosen_port(options: Options) -> socket.socket:
    """Bind the port that was asked for. With none, prefer the previous one, so that open clients can reconnect."""
    if options.port is not None:
        return _bind(options.host, options.port)
    try:
        return _bind(options.host, _previous_port(options.state_dir))
    except OSError:
        return _bind(options.host, ANY_PORT)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=BACKLOG)


def _previous_port(state_dir: StateDir) -> int:
    try:
        return urlsplit(state_dir.last_url.read_text()).port or ANY_PORT
    except (OSError, ValueError):
        return ANY_PORT


@contextmanager
def discoverable(state_dir: StateDir, address: Address, instance_id: str) -> Iterator[Discovery]:
    """Publish `daemon.json` for the block. Afterwards it is removed, unless another daemon has replaced it."""
    started_at = datetime.now(UTC).isoformat(timespec="seconds")
    discovery = Discovery(DISCOVERY_VERSION, os.getpid(), address.host, address.port, started_at, instance_id)
    with refusing(Refusal.STATE_DIR, OSError):
        publish(state_dir.last_url, address.url.encode())
        publish(state_dir.discovery, msgspec.json.encode(discovery) + b"\n")
    try:
        yield discovery
    finally:
        published = state_dir.read_discovery()
        if published and published.instance_id == instance_id:
            state_dir.discovery.unlink()
