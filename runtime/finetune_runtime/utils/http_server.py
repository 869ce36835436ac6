"""Serves plain functions over HTTP, each call in a thread: a run folder's files, and a script's API."""

import asyncio
import hmac
import logging
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

from finetune_runtime.storage import StoragePath
from finetune_runtime.utils.heartbeat import CHUNK_BYTES
from finetune_runtime.utils.threads import in_background

log = logging.getLogger(__name__)

_THREADS = 64  # so that many ranks' uploads keep no heartbeat waiting


@dataclass(frozen=True)
class Request:
    query: Mapping[str, str]
    body: Path

    @property
    def name(self) -> str:
        """The file that is meant, as a path that stays below its folder."""
        name = self.query["name"]
        if {"", ".", ".."} & set(name.split("/")):
            raise ValueError(f"{name!r} is not a plain relative path")
        return name


Route = Callable[[Request], Any]
"""Answers with bytes, a file, or a value for JSON."""


class Server:
    """It serves from now on, for as long as the process lives."""

    def __init__(self, host: str, port: int, routes: dict[str, Route], key: str = "") -> None:
        self._routes, self.key = routes, key
        self._requests, self._started_at = 0, time.monotonic()
        self.used_at = dict.fromkeys(routes, 0.0)
        """When each route last answered, or sent a part of a file."""
        self._threads = ThreadPoolExecutor(_THREADS)
        self.calls = 0
        """How many functions are running."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family, backlog=256)
        self.port = listening.getsockname()[1]
        in_background(asyncio.run, self._serve(listening))

    def idle_seconds(self) -> float:
        return 0 if self._requests else time.monotonic() - max(self._started_at, *self.used_at.values())

    async def _serve(self, listening: socket.socket) -> None:
        application = web.Application()
        application.add_routes(web.post(path, self._handle) for path in self._routes)
        await (runner := web.AppRunner(application, access_log=None)).setup()
        await web.SockSite(runner, listening, backlog=256).start()
        await asyncio.Event().wait()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), self.key.encode()):
            raise web.HTTPUnauthorized(text="wrong key")
        self._requests += 1
        try:
            with ExitStack() as files:
                body = files.enter_context(tempfile.NamedTemporaryFile())
                async for chunk in request.content.iter_chunked(CHUNK_BYTES):
                    body.write(chunk)
                body.flush()
                answer = await self._call(self._routes[request.path], Request(request.query, Path(body.name)))
                if isinstance(answer, StoragePath):
                    return await self._send(
                        request, await self._call(files.enter_context, answer.as_local_file())
                    )
                return web.Response(body=answer) if isinstance(answer, bytes) else web.json_response(answer)
        finally:
            self._requests, self.used_at[request.path] = self._requests - 1, time.monotonic()

    async def _send(self, request: web.Request, path: Path) -> web.StreamResponse:
        """aiohttp's FileResponse would open the file only after a temporary copy is gone."""
        with await self._call(path.open, "rb") as file:
            response = web.StreamResponse()
            response.content_length = left = (await self._call(path.stat)).st_size
            await response.prepare(request)
            while left and (chunk := await self._call(file.read, min(left, CHUNK_BYTES))):
                await response.write(chunk)
                left, self.used_at[request.path] = left - len(chunk), time.monotonic()
            return response

    async def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.calls += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(function, *arguments))
        except Exception as error:
            text = str(error).encode(errors="replace").decode()
            if isinstance(error, FileNotFoundError):
                raise web.HTTPNotFound(text=text) from None
            if isinstance(error, KeyError | ValueError):
                raise web.HTTPBadRequest(text=text) from None
            self._threads.submit(log.debug, "A request failed.", exc_info=error)  # the log may be what hangs
            raise web.HTTPInternalServerError(text=text) from None
        finally:
            self.calls -= 1
