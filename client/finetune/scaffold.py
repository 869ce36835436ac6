"""A first manifest for a data file. It guesses from the first rows; `finetune check` reads them all."""

import json
import os
import re
from pathlib import Path

import yaml

from finetune.errors import InvalidJob, needing_train_extra
from finetune.guessing import columns_for, task_for_file
from finetune_api.base import Json
from finetune_api.job import API_VERSION, KIND
from finetune_api.reasons import JobError
from finetune_api.tasks import TASKS
from finetune_runtime.data import readers
from finetune_runtime.data.features import feature_of
from finetune_runtime.data.file import DataFile, Preview, suffix_of


def scaffold_manifest(
    data: Path, folder: Path, task: str | None, model: str | None, encoding: str | None
) -> str:
    """`folder` is where the manifest will be."""
    train = _beside(data, "train") or data if data.is_dir() else data
    validation = (
        _beside(train.parent, "validation", "valid", "val", "dev", "test", like=train.suffix)
        if train.stem == "train"
        else None
    )
    files = [path for path in sorted(train.rglob("[!.]*")) if path.is_file()] or [train]
    sample = next(
        (path for path in files if _is_media(path) or suffix_of(path.name) in readers.FORMATS), files[0]
    )
    columns = _preview(sample, encoding)
    info = TASKS[task] if task else task_for_file(sample.suffix.lower(), columns)

    paths = {"train": train} | ({"validation": validation} if validation else {})
    section: Json = {split: os.path.relpath(path, folder) for split, path in paths.items()}
    if encoding:
        section["encoding"] = encoding
    if chosen := columns_for(info, columns):
        section["columns"] = chosen
    if model and Path(model).is_dir():
        model = f"./{os.path.relpath(model, folder)}"
    words = train.resolve().parent.name if train.stem == "train" else train.stem
    name = re.sub(r"[^a-z0-9]+", "-", words.lower())[:40].strip("-") or "first-model"
    spec = {"task": info.name, "model": {"name": model or info.default_model}, "data": section}
    manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}
    listed = f"  # The data's columns: {', '.join(map(json.dumps, columns))}\n" if columns else ""
    return (
        yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True).replace(
            "\n  data:\n", f"\n{listed}  data:\n", 1
        )
        + "  # training: {epochs: 3, batchSize: 32, learningRate: 5e-5}\n"
        + "  # compute: {workers: 1, accelerator: nvidia-l4}\n"
        + "  # queue: {name: default}    # `finetune queues` lists yours\n"
    )


class _Dumper(yaml.SafeDumper):
    """Also quotes what only kubectl would not take for text, such as y or 1e3."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+.]?[0-9].*)$"), None)


def _beside(folder: Path, *stems: str, like: str | None = None) -> Path | None:
    return next(
        (
            path
            for stem in stems
            for path in sorted(folder.iterdir())
            if path.stem == stem and (like is None or path.suffix == like)
        ),
        None,
    )


def _is_media(file: Path) -> bool:
    columns = (column for task in TASKS.values() for column in task.columns.values())
    return any(file.suffix.lower() in feature_of(column).media_suffixes for column in columns)


def _preview(file: Path, encoding: str | None) -> Preview:
    try:
        file.stat()
        if _is_media(file):
            return {}
        with needing_train_extra():
            return readers.preview(DataFile(str(file), file, encoding or "utf-8"))
    except OSError as error:
        raise InvalidJob(f"{file}: {error.strerror}. Check the path.") from None
    except JobError as error:
        raise InvalidJob(error.message.replace("spec.data.encoding", "--encoding")) from None
