"""A proxy on loopback before the API server, which resets every connection sooner or later."""

import select
import socket
import struct
import threading
from contextlib import suppress
from itertools import cycle
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from tests.cluster.cluster import kubectl

_FATES = {"handshake": 0, "request": 2_500, "several requests": 6_000, "upload": 5 * 2**19}
"""By name, the bytes that the client may send first."""


class ResettingProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = urlsplit(kubectl("config", "view", "--minify", "-o", "jsonpath={..server}"))
        self.cluster = {
            "server": f"https://127.0.0.1:{self.server_address[1]}",
            "insecure-skip-tls-verify": True,
        }
        self.fates, self.resets = cycle(_FATES), dict.fromkeys(_FATES, 0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        proxy, client = self.server, self.request
        left = _FATES[fate := next(proxy.fates)]
        with (
            suppress(OSError),
            socket.create_connection((proxy.target.hostname, proxy.target.port)) as server,
        ):
            while left >= 0:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                (server if source is client else client).sendall(data)  # also the request that gets no answer
                left -= len(data) * (source is client)
            proxy.resets[fate] += 1
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
