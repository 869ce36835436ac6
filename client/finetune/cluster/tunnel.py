"""A port-forward, as much like a socket as `http.client` needs.

The official client's own reads ahead without a limit and copies all that it holds at each frame, so a
download would take quadratic time.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from websocket import ABNF, WebSocket, WebSocketException

SILENCE_SECONDS = 900  # the pod fetches a whole file from its bucket before it answers
_DATA = b"\x00"


class Tunnel:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        with _as_connection_error():
            websocket.settimeout(SILENCE_SECONDS)
            for _ in ("data", "errors"):  # each channel begins with the port's number
                websocket.recv_data()

    def sendall(self, data: bytes) -> None:
        with _as_connection_error():
            self._websocket.send_binary(_DATA + data)

    def makefile(self, _: str) -> io.BufferedReader:
        """For one answer. Nothing follows it until the next request."""
        return io.BufferedReader(_Frames(self._websocket))

    def close(self) -> None:
        self._websocket.shutdown()


class _Frames(io.RawIOBase):
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket, self._rest = websocket, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            with _as_connection_error():
                opcode, frame = self._websocket.recv_data()
            if opcode != ABNF.OPCODE_BINARY or not frame.startswith(_DATA):
                raise ConnectionError(f"the port-forward ended: {frame[1:].decode(errors='replace')}")
            self._rest = memoryview(frame)[1:]
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


@contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except (WebSocketException, OSError) as error:
        raise ConnectionError(str(error)) from None
