"""The operator's process. Every replica watches, so that one which takes over has nothing to load."""

import asyncio
import gc
import logging
import os
from contextlib import suppress

from aiohttp import web
from pythonjsonlogger.json import JsonFormatter

from finetune_operator.controller.informers import Informers
from finetune_operator.controller.kube import Kube
from finetune_operator.controller.leader_election import LeaderElector
from finetune_operator.controller.reconciler import Reconciler
from finetune_operator.controller.server import Server
from finetune_operator.settings import Settings


async def run() -> None:
    settings, kube = Settings.from_environment(), await Kube.log_in()
    host = os.environ.get("POD_IP", "127.0.0.1")
    controller = Reconciler(kube, settings)
    informers = Informers(controller.cache, kube, settings)
    lease = LeaderElector(
        kube, settings, f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}"
    )
    server = Server(controller, kube, informers, lease, settings)
    runner = web.AppRunner(server.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, host, settings.port).start()

    try:
        # Should any of these crash, so does the process, and Kubernetes starts it again.
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(informers.check()),
                group.create_task(lease.run(controller.run, informers.filled)),
            ]
            await informers.watch()
            for task in tasks:
                task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(controller.spend.save(), 3)
    finally:
        await lease.release()
        await runner.cleanup()
        await kube.close()


def log_as_json() -> None:
    handler = logging.StreamHandler()
    fields = {"levelname": "severity", "name": "logger"}  # Cloud Logging reads `severity`
    handler.setFormatter(
        JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=fields, timestamp=True)
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)


if __name__ == "__main__":
    log_as_json()
    gc.set_threshold(50_000)  # at the default, parsing a listing mostly looks for garbage in the cache
    asyncio.run(run())
