"""Addresses, limits and options that both ends of a link must agree on."""

from dataclasses import dataclass
from ipaddress import ip_address

from collab_core._errors import InputError

MAX_MESSAGE_BYTES = 4 * 2**20
CHUNK_BYTES = 2**20
MAX_MODEL_BYTES = 64 * 2**20

_LIMITS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]
# Without this, a second server would share the first one's port and get half of its calls.
SERVER_OPTIONS = [*_LIMITS, ("grpc.so_reuseport", 0)]


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, *, insecure: bool) -> "Address":
        host, _, port = text.rpartition(":")
        bare = host.strip("[]")
        well_formed = bare and "/" not in bare and (":" in bare) == (host == f"[{bare}]")
        if not (well_formed and port.isdecimal() and int(port) < 2**16):
            raise InputError(f"{text!r} is not an address. Use HOST:PORT, as in 127.0.0.1:50051.")
        # localhost has two addresses, and gRPC is content to bind either one of them.
        address = cls("127.0.0.1" if bare.lower() == "localhost" else bare, int(port))
        if not (address.is_loopback or insecure):
            raise InputError(
                f"{text} is not on loopback, and this link has no encryption or authentication. "
                "Use 127.0.0.1 through a tunnel, or add --insecure on a network that you trust."
            )
        return address

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def client_options(address: Address) -> list[tuple[str, int]]:
    return [
        *_LIMITS,
        ("grpc.enable_http_proxy", int(not address.is_loopback)),
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2_000),  # the default would sleep through a restart
    ]
