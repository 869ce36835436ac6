"""Serves a run folder on loopback, which only a port-forward reaches."""

import hashlib
import tempfile
import threading
import time
from pathlib import Path

from finetune_api.protocol import FILES_PORT, UPLOADS_FOLDER
from finetune_runtime.reporting.html.page import build_report
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.utils.http_server import Request, Route, Server

IDLE_SECONDS = 120


def serve_until_idle(folder: RunFolder) -> None:
    server = Server("127.0.0.1", FILES_PORT, routes_for(folder))
    while server.idle_seconds() < IDLE_SECONDS:
        time.sleep(1)


def routes_for(folder: RunFolder) -> dict[str, Route]:
    stored, uploading = set[str](), threading.Lock()

    def list_files(request: Request) -> list[str]:
        root = folder.path / request.name
        return [file.uri.removeprefix(f"{root}/") for file in root.files()]

    def upload(request: Request) -> None:
        """In parts, so that a dropped connection costs only one. Any part may come twice.

        A part whose predecessors went to an earlier pod is not found, and the client begins again.
        """
        if request.name in stored:  # a name follows from its file's contents
            return
        staged = Path(tempfile.gettempdir(), hashlib.sha256(request.name.encode()).hexdigest())
        with staged.open("r+b" if (start := int(request.query["start"])) else "wb") as file:
            file.seek(start)
            file.write(request.body.read_bytes())
        if staged.stat().st_size == int(request.query["size"]):
            (folder.path / UPLOADS_FOLDER / request.name).upload(staged)
            stored.add(request.name)
            staged.unlink()

    def upload_alone(request: Request) -> None:
        """A part may be sent again while its first copy is still being stored."""
        with uploading:
            upload(request)

    def read_log(request: Request) -> bytes:
        with folder.log.as_local_file() as path, path.open("rb") as file:
            file.seek(int(request.query["start"]))
            return file.read()

    return {
        "/list": list_files,
        "/get": lambda request: folder.path / request.name,
        "/upload": upload_alone,
        "/log": read_log,
        "/report": lambda _: build_report(folder),
    }
