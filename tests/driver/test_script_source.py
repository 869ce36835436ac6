import io
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from finetune_api.reasons import JobError
from finetune_api.spec import Custom
from finetune_runtime.driver.script import source as code
from finetune_runtime.storage import storage_path


def fetch(tmp_path, source, script="train.py"):
    custom = Custom(script=script, source=source)
    return code.fetch_code(
        custom, lambda location: storage_path(tmp_path / location), tmp_path / "scratch/code"
    )


def write_tar(path, **files):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


@pytest.fixture
def web(tmp_path):
    (tmp_path / "scratch").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_archive_is_fetched_and_its_one_folder_is_entered(tmp_path, web):
    write_tar(tmp_path / "code.tgz", **{"repo-abc/train.py": b"pass", "repo-abc/lib/a.py": b"a = 1"})
    assert (fetch(tmp_path, f"{web}/code.tgz?signed=secret") / "lib/a.py").read_text() == "a = 1"


def test_a_zip_made_by_a_mac_is_the_same(tmp_path):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        for name in ("code/", "code/train.py", "__MACOSX/code/._train.py"):
            archive.writestr(name, "")
    assert [path.name for path in fetch(tmp_path, "code.zip").iterdir()] == ["train.py"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{web}/absent.zip?signed=secret", "absent.zip answers 404"),
        ("absent", "is no folder or archive"),
        ("page.zip", "neither a folder nor a whole zip or tar"),
        ("escaping.tgz", "leads out of the archive"),
        ("other.tgz", "there is no train.py"),
        ("large.tgz", "the limit"),
    ],
)
def test_code_that_cannot_be_used_is_named(tmp_path, web, monkeypatch, source, message):
    monkeypatch.setattr(code, "MAX_BYTES", 10_000)
    (tmp_path / "page.zip").write_text("<html>Sign in</html>")
    write_tar(tmp_path / "escaping.tgz", **{"../escaped": b"x"})
    write_tar(tmp_path / "other.tgz", **{"main.py": b""})
    write_tar(tmp_path / "large.tgz", **{"train.py": bytes(20_000)})

    with pytest.raises(JobError, match=message) as refusal:
        fetch(tmp_path, source.format(web=web))
    assert "secret" not in refusal.value.message
    assert not (tmp_path / "scratch/escaped").exists()
