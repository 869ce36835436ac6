"""The operator's process."""

import asyncio
import logging
import os

from aiohttp import web

from finetune_operator.runtime import watches
from finetune_operator.runtime.controller import Controller
from finetune_operator.runtime.kube import Kube
from finetune_operator.runtime.server import Server
from finetune_operator.settings import Settings

PORT = 8080
WORKERS = 16


async def run() -> None:
    kube = await Kube.log_in()
    controller = Controller(kube, Settings.from_environment())
    server = Server(controller, kube)
    runner = web.AppRunner(server.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, os.environ.get("POD_IP", "127.0.0.1"), PORT).start()
    try:
        await watches.fill(controller.cache, kube)
        server.ready = True
        # Should any of these crash, so does the process, and Kubernetes starts it again.
        async with asyncio.TaskGroup() as group:
            chores = [watches.resync(controller.cache, kube), controller.positions.poll()]
            tasks = [group.create_task(c) for c in chores + [controller.work() for _ in range(WORKERS)]]
            await watches.watch(controller.cache)
            for task in tasks:
                task.cancel()
    finally:
        await runner.cleanup()
        await kube.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    asyncio.run(run())
