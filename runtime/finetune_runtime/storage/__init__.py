"""Files and folders, on this machine or in a bucket, behind one small interface."""

from pathlib import Path

from finetune_api.locations import FUSE_SCHEME, MOUNTS, is_address
from finetune_runtime.storage.local import LocalPath, MountedBucketPath
from finetune_runtime.storage.path import StoragePath
from finetune_runtime.storage.remote import RemotePath

__all__ = ["StoragePath", "storage_path"]


def storage_path(address: str | Path) -> StoragePath:
    if isinstance(address, str) and is_address(address):
        return RemotePath(address.rstrip("/"))
    path = str(Path(address).absolute())
    return MountedBucketPath(path) if path.startswith(MOUNTS[FUSE_SCHEME]) else LocalPath(path)
