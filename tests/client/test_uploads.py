"""The client's uploads, to the files pod's own server."""

import io
import socket
from types import SimpleNamespace

import pytest

from finetune.cluster import files
from finetune_runtime.entrypoints.file_server import routes_for
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path
from finetune_runtime.utils.http_server import Server

CONTENT = b"0123456789"


@pytest.mark.parametrize("part", [0, 4, 8])
@pytest.mark.parametrize("mishap", ["answer lost", "pod replaced"])
def test_a_file_arrives_whole_whichever_part_meets_a_mishap(tmp_path, monkeypatch, mishap, part):
    (staging := tmp_path / "staging").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(staging))
    monkeypatch.setattr(files, "_PART_BYTES", 4)
    server = Server("127.0.0.1", 0, routes_for(RunFolder(storage_path(tmp_path / "run"))))
    api = SimpleNamespace(port_forward=lambda *_: socket.create_connection(("127.0.0.1", server.port)))
    due = [f"start={part}&"]

    class Unlucky(files.Files):
        def _pod_path(self):
            return ""

        def _request(self, path, take, body):
            if not (due and due[0] in path):
                return super()._request(path, take, body)
            due.clear()
            if mishap == "answer lost":
                super()._request(path, take, body)
            else:
                for staged in staging.glob("?" * 64):
                    staged.unlink()
            self.close()
            raise ConnectionResetError

    Unlucky(api, None).upload("digest/train.csv", io.BytesIO(CONTENT), len(CONTENT))

    assert (due, (tmp_path / "run/uploads/digest/train.csv").read_bytes()) == ([], CONTENT)
