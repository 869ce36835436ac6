"""This process's client of the job's driver, which owns the run folder."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import http.client
import itertools
import json
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

_VARIABLE = "FINETUNE_JOB"
_HEARTBEAT_SECONDS = 0.25
_TRIES = 5
_CHUNK_BYTES = 2**20


def in_a_job() -> bool:
    return _VARIABLE in os.environ


@functools.cache
def client() -> DriverClient:
    if not in_a_job():
        raise RuntimeError(
            "This is not a FineTuneJob. Run the script with `finetune run` or `finetune submit`."
        )
    return DriverClient(json.loads(os.environ[_VARIABLE]))


class DriverClient:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.scratch = job, Path(job["signals"])
        self._points: deque[tuple[int, dict[str, Any]]] = deque(maxlen=100_000)
        self._name, self._numbers = uuid.uuid4().hex, itertools.count(1)
        self.total_steps: int | None = None
        self._saved_at = time.monotonic()
        self._busy: IO[str] | None = None
        self._told_to_stop = self._has_acknowledged_stop = False
        self._sending = threading.Lock()
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        atexit.register(self.flush)

    def must_stop(self) -> bool:
        if not self._busy:  # the pod's preStop hook waits for this lock
            self._busy = (self.scratch / "busy").open("a")
            fcntl.flock(self._busy, fcntl.LOCK_SH)
        if self._told_to_stop and not self._has_acknowledged_stop:
            self.call("/acknowledge-stop")  # so that a script that now returns is not taken to have finished
            self._has_acknowledged_stop = True
        return self._has_acknowledged_stop

    def checkpoint_due(self, step: int) -> bool:
        steps, seconds = self.job["every_steps"], self.job["every_seconds"]
        return bool((steps and step % steps == 0) or 0 < seconds <= time.monotonic() - self._saved_at)

    def note_save(self) -> None:
        self._saved_at = time.monotonic()

    def add_point(self, point: dict[str, Any]) -> None:
        self._points.append((next(self._numbers), point))

    def flush(self, tries: int = _TRIES) -> None:
        """Points stay until the driver has answered for them."""
        for left in reversed(range(tries)):
            with self._sending:
                signalled, points = (self.scratch / "stop").exists(), dict(self._points.copy())
                heartbeat = {
                    "sender": self._name,
                    "points": points,
                    "totalSteps": self.total_steps,
                    "handlesStop": bool(self._busy),
                    "signalled": signalled,
                }
                try:
                    answer = self.call("/heartbeat", json.dumps(heartbeat).encode())
                except (OSError, http.client.HTTPException):
                    answer = None
                if answer["over"] if answer else signalled and not left:
                    os._exit(1)  # frees the pod, and the run folder may soon be another attempt's
                if answer:
                    self._told_to_stop = answer["stop"]
                    while self._points and self._points[0][0] in points:
                        self._points.popleft()
                    return
            time.sleep(_HEARTBEAT_SECONDS * bool(left))

    def call(self, route: str, body: bytes | IO[bytes] = b"", **query: Any) -> Any:
        with self._request(route, body, query) as response:
            return json.load(response)

    def upload(self, route: str, folder: Path, prefix: str = "", **query: Any) -> None:
        if not folder.is_dir():
            raise NotADirectoryError(f"{folder} is not a folder")
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                with path.open("rb") as file:
                    self.call(route, file, name=prefix + path.relative_to(folder).as_posix(), **query)

    def download(self, route: str, target: Path, **query: Any) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._request(route, b"", query) as response, target.open("wb") as file:
            while chunk := response.read(_CHUNK_BYTES):
                file.write(chunk)
            if response.length:
                raise OSError(f"{target.name} arrived cut short")

    @contextlib.contextmanager
    def _request(self, route: str, body: bytes | IO[bytes], query: dict[str, Any]) -> Iterator[Any]:
        length = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
        headers = {"Authorization": self.job["key"], "Content-Length": str(length)}
        timeout = 5 if route == "/heartbeat" else None  # storage may take long over a large file
        connection = http.client.HTTPConnection(
            self.job["host"], self.job["port"], timeout, blocksize=_CHUNK_BYTES
        )
        with contextlib.closing(connection):
            connection.request("POST", f"{route}?{urlencode(query)}", body, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(f"The job refused {route}: {response.read().decode()}")
            yield response

    def _keep_in_touch(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            self.flush(tries=1)
