"""Loopback stand-ins for what lies between two machines."""

import contextlib
import select
import socket
import socketserver
import threading


@contextlib.contextmanager
def relay(target, idle_seconds=30, proxy=False):
    """Forwards to `target`, and cuts a link that is idle. A `proxy` first wants a CONNECT."""
    requests, cuts, closing = [], [], threading.Event()
    host, port = target.split(":")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                if proxy:
                    requests.append(read_head(self.request))
                with socket.create_connection((host, int(port))) as far:
                    if proxy:
                        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    forward({self.request: far, far: self.request})

    def forward(other):
        idle = 0
        while idle < idle_seconds and not closing.is_set():
            ready = select.select(other, [], [], 0.05)[0]
            idle = 0 if ready else idle + 0.05
            for end in ready:
                if not (data := end.recv(2**16)):
                    return
                server.traffic.append(data)
                other[end].sendall(data)
        cuts.append(idle)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.requests, server.cuts, server.traffic = requests, cuts, []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            closing.set()
            server.shutdown()


def read_head(link):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := link.recv(1)):
        head += byte
    return head.decode()
