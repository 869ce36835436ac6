"""Files and folders, on this machine or in a bucket, behind one small interface."""

from pathlib import Path

from finetune_api.locations import is_address
from finetune_runtime.storage.local import LocalPath
from finetune_runtime.storage.path import StoragePath
from finetune_runtime.storage.remote import RemotePath

__all__ = ["StoragePath", "storage_path"]


def storage_path(address: str | Path) -> StoragePath:
    if isinstance(address, str) and is_address(address):
        return RemotePath(address.rstrip("/"))
    return LocalPath(str(Path(address).absolute()))
