"""A proxy on loopback before an API server, which can answer 429 or let watches go silent."""

import asyncio
import ssl
import threading
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.cluster.cluster import write_kubeconfig
from tests.cluster.control_plane import TOKEN
from tests.services.servers import free_ports


class BadNetwork:
    def __init__(self, plane):
        self._plane, (self._port,) = plane, free_ports(1)
        self._trust = ssl.create_default_context(cafile=plane.certificate)
        self._watches, self._silent = set(), set()
        self.kubeconfig = write_kubeconfig(
            plane.folder / f"proxy-{self._port}", TOKEN, {"server": f"http://127.0.0.1:{self._port}"}
        )
        self.overloaded = self.silences_new_watches = False
        self.refused = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._start())
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def silence_watches(self):
        """They stay open, and carry nothing any more."""
        self._silent |= self._watches

    async def _start(self):
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), auto_decompress=False)
        self._runner = web.ServerRunner(
            web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _forward(self, request):
        if self.overloaded:
            self.refused += 1
            return web.Response(status=429, text="Too many requests", headers={"Retry-After": "1"})
        key = object()
        if request.query.get("watch"):
            (self._silent if self.silences_new_watches else self._watches).add(key)
        headers = {
            name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers
        }
        headers |= {"Authorization": f"Bearer {TOKEN}", "Accept-Encoding": "identity"}
        url, body = self._plane.url + request.path_qs, await request.read() or None
        async with self._session.request(
            request.method, url, data=body, headers=headers, ssl=self._trust
        ) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    if key not in self._silent:
                        await response.write(chunk)
        return response
