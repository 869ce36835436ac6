"""What only a cloud's storage does, by the errors and the mounts that its clients have."""

import errno
import logging
from types import SimpleNamespace

import psutil
import pytest
from botocore.exceptions import ClientError
from gcsfs.retry import HttpError
from s3fs.errors import translate_boto_error

from finetune_api.locations import FUSE_SCHEME, MOUNTS
from finetune_api.reasons import JobError
from finetune_runtime.storage import remote, storage_path
from finetune_runtime.storage.copies import fetch
from finetune_runtime.storage.errors import require_writable
from finetune_runtime.utils.logs import logging_to


def of_s3(code):
    return translate_boto_error(ClientError({"Error": {"Code": code, "Message": "No."}}, "PutObject"))


def raising(error):
    def call(*_):
        raise error

    return call


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (HttpError({"code": 401, "message": "Invalid Credentials"}), "CredentialsUnavailable"),
        (of_s3("ExpiredToken"), "CredentialsUnavailable"),
        (HttpError({"code": 401, "message": "Anonymous caller does not have access"}), "OutputNotWritable"),
        (of_s3("AccessDenied"), "OutputNotWritable"),
        (HttpError({"code": 503, "message": "Backend Error"}), "StorageError"),
        (OSError(errno.ENOSPC, "No space left on device"), "StorageFull"),
    ],
)
def test_what_may_pass_is_told_from_a_refusal(monkeypatch, error, reason):
    monkeypatch.setattr(remote, "_file_system", lambda _: SimpleNamespace(pipe_file=raising(error)))
    with pytest.raises(JobError) as failure:
        require_writable(storage_path("gs://team/run"))
    assert failure.value.reason == reason


def test_a_probe_whose_delete_was_repeated_has_succeeded(monkeypatch):
    written = {}
    system = SimpleNamespace(pipe_file=written.__setitem__, rm_file=raising(FileNotFoundError()))
    monkeypatch.setattr(remote, "_file_system", lambda _: system)
    require_writable(storage_path("gs://team/run"))
    assert len(written) == 1


def test_on_a_mounted_bucket_no_file_stays_open_and_none_is_mapped(tmp_path, monkeypatch):
    monkeypatch.setitem(MOUNTS, FUSE_SCHEME, f"{tmp_path}/buckets/")
    folder = storage_path(tmp_path / "buckets/team")

    with logging_to(folder / "log.txt") as flush:
        logging.getLogger(__name__).warning("A line.")
        flush()
        assert b"A line." in (folder / "log.txt").read()
        assert not [file for file in psutil.Process().open_files() if file.path.startswith(folder.uri)]
    copy = fetch(folder, ["log.txt"], tmp_path / "scratch")
    assert (copy.parent, (copy / "log.txt").read_bytes()) == (
        tmp_path / "scratch",
        (folder / "log.txt").read(),
    )
