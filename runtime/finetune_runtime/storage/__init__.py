"""Files and folders, on this machine or in a bucket, behind one small interface."""

from pathlib import Path

from finetune_api.locations import is_address
from finetune_runtime.storage.local import LocalPlace
from finetune_runtime.storage.path import Place
from finetune_runtime.storage.remote import RemotePlace

__all__ = ["Place", "place_at"]


def place_at(address: str | Path) -> Place:
    if isinstance(address, str) and is_address(address):
        return RemotePlace(address.rstrip("/"))
    return LocalPlace(str(Path(address).absolute()))
