"""A small HTTP server, for the two things that pods serve: a run folder, and a script's helper."""

import hmac
import json
import logging
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from finetune_runtime.storage import StoragePath

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Request:
    query: dict[str, str]
    body: Any
    length: int

    @property
    def name(self) -> str:
        """The file that is meant, as a path that stays below its folder."""
        name = self.query["name"]
        if {"", ".", ".."} & set(name.split("/")):
            raise ValueError(f"{name!r} is not a plain relative path")
        return name

    def read(self) -> bytes:
        return bytes(self.body.read(self.length))

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile() as file:
            while left := self.length - file.tell():
                if not file.write(self.body.read(min(left, _CHUNK_BYTES))):
                    raise ValueError("the upload was cut short")
            file.flush()
            yield Path(file.name)


Route = Callable[[Request], Any]
"""Answers with bytes, a file, or a value for JSON."""


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, host: str, port: int, routes: dict[str, Route], key: str = "") -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.routes, self.key = routes, key
        self.handlers: set[object] = set()
        self._used_at = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self.handlers else time.monotonic() - self._used_at

    @contextmanager
    def in_use(self, handler: object) -> Iterator[None]:
        self.handlers.add(handler)
        try:
            yield
        finally:
            self._used_at = time.monotonic()
            self.handlers.discard(handler)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        address = urlsplit(self.path)
        request = Request(
            dict(parse_qsl(address.query)), self.rfile, int(self.headers["Content-Length"] or 0)
        )
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), self.server.key.encode()):
            return self._refuse(401, "wrong key")
        try:
            with self.server.in_use(self):
                self._answer(self.server.routes[address.path](request))
        except FileNotFoundError as error:
            self._refuse(404, str(error))
        except (KeyError, ValueError) as error:
            self._refuse(400, str(error))
        except Exception as error:
            log.debug("%s failed.", address.path, exc_info=True)
            self._refuse(500, str(error))

    def log_message(self, *_: Any) -> None:
        pass

    def _answer(self, answer: Any, status: int = 200) -> None:
        if isinstance(answer, StoragePath):
            with answer.as_local_file() as path, path.open("rb") as file:
                self._begin(status, size := path.stat().st_size)
                self.connection.sendfile(file, count=size or None)
        else:
            content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self._begin(status, len(content))
            self.wfile.write(content)

    def _refuse(self, status: int, problem: str) -> None:
        self.close_connection = True  # the body may be unread
        self._answer(problem.encode(errors="replace"), status)

    def _begin(self, status: int, length: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
