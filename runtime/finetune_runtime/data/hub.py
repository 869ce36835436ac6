"""Which files make up a split of a data set on the Hugging Face Hub."""

import errno
import os
import re
from urllib.parse import parse_qsl

import httpx2

from finetune_runtime.data.file import bad_data
from finetune_runtime.storage import StoragePath, storage_path

_SPLIT = re.compile(r"hf://datasets/(?P<name>[^/]+/[^/@?]+)(@(?P<revision>[^/?]+))?(\?(?P<query>.*))?")


def names_a_split(address: str) -> bool:
    """Otherwise it names files, as any other address does."""
    return _SPLIT.fullmatch(address) is not None


def files_of_split(address: str, default_split: str) -> dict[StoragePath, str | None]:
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # a call to a third host
    import datasets

    match = _SPLIT.fullmatch(address)
    assert match
    options = dict(parse_qsl(match["query"] or "", keep_blank_values=True))
    config, split = options.pop("config", None), options.pop("split", default_split)
    if options:
        raise bad_data(address, f"{min(options)!r} means nothing here. Write ?config=NAME&split=NAME.")
    try:
        builder = datasets.load_dataset_builder(match["name"], config, revision=match["revision"])
    except (ConnectionError, httpx2.HTTPError) as error:
        raise OSError(errno.EIO, f"the Hugging Face Hub cannot be reached: {error}", address) from error
    except (FileNotFoundError, ValueError, RuntimeError) as error:
        raise bad_data(address, f"{error} (A private or gated data set needs HF_TOKEN.)") from error
    splits = {str(name): files for name, files in (builder.config.data_files or {}).items()}
    if split not in splits:
        raise bad_data(address, f"there is no split {split!r}. Set split= to one of: {', '.join(splits)}.")
    # The addresses hold the commit, which says more of their contents than reading them would.
    return {storage_path(file): file for file in splits[split]}
