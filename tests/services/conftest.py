import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from finetune_runtime.storage import remote, storage_path
from tests.services.servers import S3_IDENTITIES, S3_KEYS, free_ports, running, seaweed_options
from tests.waiting import until


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(8)
    (folder / "s3.json").write_text(S3_IDENTITIES)
    os.environ.update(S3_KEYS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{ports[0]}")
    with running(["weed", *seaweed_options(folder, ports)], folder):
        yield _new_bucket("s3")


class TokenService(BaseHTTPRequestHandler):
    """Where a service account's key is exchanged for a token. fake-gcs-server takes any."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "token", "expires_in": 3600}')

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def gs(tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("gs"), free_ports(1)
    address = f"http://127.0.0.1:{port}"
    command = ["fake-gcs-server", "-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory"]
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with (
        running([*command, f"-external-url={address}"], folder),
        HTTPServer(("127.0.0.1", 0), TokenService) as tokens,
    ):
        threading.Thread(target=tokens.serve_forever, daemon=True).start()
        account = {
            "client_email": "job@test",
            "private_key": key.decode(),
            "token_uri": f"http://127.0.0.1:{tokens.server_port}",
        }
        os.environ.update(STORAGE_EMULATOR_HOST=address, GOOGLE_CREDENTIALS=json.dumps(account))
        yield _new_bucket("gs")
        tokens.shutdown()


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    os.environ.update(
        dict.fromkeys(["http_proxy", "https_proxy"], "http://127.0.0.1:1"), no_proxy="127.0.0.1,localhost"
    )


@pytest.fixture(params=["s3", "gs"])
def bucket(request, tmp_path):
    """A folder of the test's own."""
    return request.getfixturevalue(request.param) / tmp_path.name


@pytest.fixture
def new_clients():
    """For a test that changes the credentials."""
    import fsspec

    def forget():
        remote._file_system.cache_clear()
        for protocol in ("s3", "gs"):
            fsspec.get_filesystem_class(protocol).clear_instance_cache()

    remote._file_system("s3")
    forget()
    yield
    forget()


def _new_bucket(protocol):
    bucket = storage_path(f"{protocol}://team")

    def takes_writes():
        with suppress(Exception):
            remote._file_system(protocol).mkdir("team")
        with suppress(OSError):
            bucket.try_writing()
            return True

    until(takes_writes, 90, 0.5)
    return bucket
