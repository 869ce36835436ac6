"""A job's run folder, through a pod that the operator starts with the job's own access to it.

So the user needs no credentials for a bucket, and a volume claim works the same way.
"""

import http.client
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlencode

from finetune.cluster import paths
from finetune.cluster.api import Api
from finetune.errors import NotAvailable
from finetune.jobs import FineTuneJob
from finetune_api.base import Json
from finetune_api.job import FILES_ANNOTATION, INSPECTS_LABEL, JOB_UID_LABEL
from finetune_api.locations import as_locations
from finetune_api.protocol import FILES_PORT
from finetune_api.reasons import one_line
from finetune_api.retry import backoff, retry

OPEN_SECONDS = 300
_BROKEN = (ConnectionError, http.client.HTTPException)
_PART_BYTES = 2 * 2**20


class Files:
    def __init__(self, api: Api, current: Callable[[], FineTuneJob]) -> None:
        self._api, self._current = api, current
        self._connection = http.client.HTTPConnection("localhost", FILES_PORT)
        self._connection.auto_open = False  # it is only ever connected through the API server

    def close(self) -> None:
        self._connection.close()

    def names_in(self, folder: str) -> list[str]:
        return list(self._call("/list", json.load, name=folder))

    def read(self, name: str) -> bytes:
        return self._call("/get", _whole, name=name)

    def download(self, name: str, target: Path) -> None:
        def store(response: Any) -> None:
            with target.open("wb") as file:
                while chunk := response.read(_PART_BYTES):
                    file.write(chunk)
            if response.length:
                raise http.client.IncompleteRead(b"")

        target.parent.mkdir(parents=True, exist_ok=True)
        self._call("/get", store, name=name)

    def upload(self, name: str, file: BinaryIO, size: int) -> None:
        def send() -> None:
            file.seek(0)
            for start in range(0, size or 1, _PART_BYTES):
                self._call("/upload", _whole, file.read(_PART_BYTES), name=name, start=start, size=size)

        retry(send, (0, 0), lambda error: isinstance(error, FileNotFoundError))  # a new pod has no part yet

    def log_from(self, start: int) -> bytes:
        try:
            return self._call("/log", _whole, start=start)
        except FileNotFoundError:
            return b""

    def report(self) -> bytes:
        return self._call("/report", _whole)

    def _call[T](self, route: str, take: Callable[[Any], T], body: bytes = b"", **query: str | int) -> T:
        """The pod may be new and not listening yet, or gone since the last call."""
        request = partial(self._request, f"{route}?{urlencode(query)}", take, body)
        try:
            return retry(request, backoff(0.2, 1, OPEN_SECONDS), lambda error: isinstance(error, _BROKEN))
        except _BROKEN as error:
            raise NotAvailable(f"The job's files could not be opened in {OPEN_SECONDS} s: {error}") from None

    def _request[T](self, path: str, take: Callable[[Any], T], body: bytes) -> T:
        try:
            if self._connection.sock is None:
                self._connection.sock = self._api.port_forward(self._pod_path(), FILES_PORT)
            self._connection.request("POST", path, body)
            response = self._connection.getresponse()
            if response.status == 200:
                return take(response)
            problem = one_line(as_locations(response.read().decode()))
        except _BROKEN:
            self.close()
            raise
        self.close()
        if response.status == 404:
            raise FileNotFoundError(problem)
        raise NotAvailable(f"The job's storage failed: {problem}")

    def _pod_path(self) -> str:
        job = self._current()
        namespace, status = job.metadata.namespace, job.status
        if status.finished and not status.run_folder:
            raise NotAvailable(f"{job.name} has no files. {status.message}")
        if FILES_ANNOTATION not in job.metadata.annotations:
            asking = {"metadata": {"annotations": {FILES_ANNOTATION: "true"}}}
            self._api.request("PATCH", paths.jobs(namespace, job.name), asking)
        selector = f"{JOB_UID_LABEL}={job.metadata.uid},{INSPECTS_LABEL}=files"
        pods = paths.within("/api/v1", namespace, "pods")
        for pod in self._api.items(pods, labelSelector=selector):
            if pod["status"]["phase"] == "Running":
                return f"{pods}/{pod['metadata']['name']}"
            raise ConnectionError(f"pod {pod['metadata']['name']} does not start. {_obstacle(pod)}")
        cause = status.message if status.phase else "Run `finetune doctor`."
        raise ConnectionError(f"the operator has started no pod to read them. {cause}")


def _whole(response: Any) -> bytes:
    return bytes(response.read())


def _obstacle(pod: Json) -> str:
    waiting = (c["state"].get("waiting", {}) for c in pod["status"].get("containerStatuses", []))
    return one_line(
        " ".join(said.get("message", "") for said in (*waiting, *pod["status"].get("conditions", [])))
    )
