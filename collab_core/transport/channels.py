"""Addresses, and the options that both ends of a link must agree on."""

import os
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from collab_core.base.errors import InputError
from collab_core.protocol.policy import MAX_MESSAGE_BYTES

# Pings find a link that has gone silent, and keep an idle one open through firewalls.
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
Options = list[tuple[str, int | str]]


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, *, insecure: bool = False, tls: bool = False) -> "Address":
        host, _, port = text.rpartition(":")
        bare = host.strip("[]")
        well_formed = bare and "/" not in bare and (":" in bare) == (host == f"[{bare}]")
        if not (well_formed and port.isdecimal() and int(port) < 2**16):
            raise InputError(f"{text!r} is not an address. Use HOST:PORT, as in 127.0.0.1:50051.")
        # localhost has two addresses, and gRPC is content to bind either one of them.
        address = cls("127.0.0.1" if bare.lower() == "localhost" else bare, int(port))
        if not (address.is_loopback or insecure or tls):
            raise InputError(
                f"{text} is not on loopback, and this link has no encryption or authentication. "
                "Give --credentials for mutual TLS, or add --insecure on a network that you trust."
            )
        return address

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def proxy(self) -> str | None:
        """The HTTP CONNECT proxy that the environment sets for this address."""
        url = _first_set("grpc_proxy", "https_proxy", "http_proxy")
        if not url or self.is_loopback or self._bypasses(_first_set("no_grpc_proxy", "no_proxy")):
            return None
        scheme, _, rest = url.partition("://") if "://" in url else ("http", "", url)
        if scheme.lower() != "http":  # gRPC would ignore it, and dial directly
            raise InputError(
                f"The proxy in the environment starts with {scheme[:10]}://, and only an http:// "
                "proxy can be used. TLS still runs through it. Set grpc_proxy to its http:// "
                f"address, or add {self.host} to no_proxy."
            )
        return f"http://{rest}"

    def check_proxy(self) -> None:
        """Before dialling, since no further attempt would mend it."""
        _ = self.proxy

    def _bypasses(self, exceptions: str) -> bool:
        listed = (entry.strip().lstrip(".") for entry in exceptions.lower().split(","))
        for exception in filter(None, listed):
            with suppress(ValueError):
                if ip_address(self.host) in ip_network(exception, strict=False):
                    return True
            if exception == "*" or f".{self.host.lower()}".endswith(f".{exception}"):
                return True
        return False

    @property
    def host_in_url(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        return f"{self.host_in_url}:{self.port}"


def server_options(max_message_bytes: int = MAX_MESSAGE_BYTES) -> Options:
    return [
        *_both_ends(max_message_bytes),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),  # or pings earn a GOAWAY
        ("grpc.so_reuseport", 0),  # or a second server would share the first one's port
    ]


def client_options(address: Address, max_message_bytes: int = MAX_MESSAGE_BYTES) -> Options:
    proxy = address.proxy
    return [
        *_both_ends(max_message_bytes),
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2_000),  # the default would sleep through a restart
    ]


def _both_ends(max_message_bytes: int) -> Options:
    return [
        ("grpc.max_receive_message_length", max_message_bytes),
        ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
        *_KEEPALIVE,
    ]


def _first_set(*variables: str) -> str:
    values = (os.environ.get(name) or os.environ.get(name.upper()) for name in variables)
    return next(filter(None, values), "")
