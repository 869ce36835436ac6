"""Real servers on loopback, such as SeaweedFS for S3. The Makefile puts them on the path."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

S3_KEYS = {"AWS_ACCESS_KEY_ID": "trainer", "AWS_SECRET_ACCESS_KEY": "planted-s3-secret"}
S3_IDENTITIES = json.dumps(
    {
        "identities": [
            {
                "name": name,
                "credentials": [{"accessKey": name, "secretKey": "planted-s3-secret"}],
                "actions": actions,
            }
            for name, actions in (
                ("trainer", ["Admin", "Read", "List", "Write"]),
                ("reader", ["Read", "List"]),
            )
        ]
    }
)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def seaweed_options(folder, ports, s3_host="127.0.0.1"):
    """Takes eight ports, the first for S3. The folder must hold S3_IDENTITIES as s3.json."""
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    return [
        *("server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-master.telemetry=false"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-s3.ip.bind={s3_host}", "-s3.port.iceberg=0"),
        *(
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            "-master.raftHashicorp",
        ),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]


@contextmanager
def running(command, folder):
    with (
        (folder / "server.log").open("a") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, start_new_session=True) as server,
    ):
        try:
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
