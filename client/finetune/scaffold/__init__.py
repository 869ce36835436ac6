"""A first manifest for some data. It guesses from the first rows; `finetune check` reads them all."""

import json
import os
import re
from pathlib import Path

import yaml

from finetune.errors import InvalidJob, needing_train_extra
from finetune.scaffold.guessing import columns_for, task_for_file
from finetune.scaffold.splits import as_local_file, files_in, find_splits
from finetune.scaffold.unsupported import unsupported_shape
from finetune_api.base import Json
from finetune_api.job import API_VERSION, KIND
from finetune_api.reasons import JobError, one_line
from finetune_api.tasks import TASKS, TaskInfo
from finetune_runtime.data import readers
from finetune_runtime.data.conversations import holds_messages
from finetune_runtime.data.features import feature_of
from finetune_runtime.data.file import DataFile, Preview, split_named, suffix_of

_HINTS = """\
  # training: {epochs: 3, batchSize: 32, learningRate: 5e-5}
  # compute: {workers: 1, accelerator: nvidia-l4}
  # queue: {name: default}    # `finetune queues` lists yours
"""
_FORMATTED = re.compile(r"<\|\w+\|>|\[INST\]|<start_of_turn>|^### (Response|Assistant):", re.MULTILINE)


def scaffold_manifest(
    data: Path, folder: Path, task: str | None, model: str | None, encoding: str | None
) -> tuple[str, list[str]]:
    """And remarks on what it leaves out. `folder` is where the manifest will be."""
    try:
        splits = find_splits(data)
        sample = _sample_in(splits["train"][0])
        if not task and (shape := unsupported_shape({}, sample.suffix.lower())):
            raise InvalidJob(f"{data}: {shape}")
        preview = _preview(sample, encoding)
    except OSError as error:
        raise InvalidJob(f"{data}: {error.strerror}. Check the path.") from None
    except JobError as error:
        raise InvalidJob(error.message.replace("spec.data.encoding", "--encoding")) from None
    info = TASKS[task] if task else _guess(sample, preview)
    columns, remarks = columns_for(info, preview), []

    if tests := splits.pop("test", None):
        remarks.append(f"Left out {tests[0]}: test data must not choose the best model.")
    section: Json = {}
    for split, paths in sorted(splits.items()):
        section[split] = _locations([os.path.relpath(path, folder) for path in paths])
    section |= {"encoding": encoding} if encoding else {}
    section |= {"columns": columns} if columns else {}
    read = [name for given in columns.values() for name in (given if isinstance(given, list) else [given])]
    if info.uses_chat_template and not any(_is_formatted(preview[name]) for name in read):
        section["asChat"] = True
    if left_out := [str(name) for name in preview if name not in read]:
        remarks.append(one_line(f"Left out the columns: {', '.join(left_out)}."))

    if model and Path(model).is_dir():
        model = f"./{os.path.relpath(model, folder)}"
    spec = {"task": info.name, "model": {"name": model or info.default_model}, "data": section}
    manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": _name_for(data)}, "spec": spec}
    text = yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    listed = f"  # The data's columns: {', '.join(map(json.dumps, preview))}\n" if preview else ""
    return text.replace("\n  data:\n", f"\n{listed}  data:\n", 1) + _HINTS, remarks


class _Dumper(yaml.SafeDumper):
    """Also quotes what only kubectl would not take for text, such as y or 1e3."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"([yYnN]|[-+.]?[0-9].*)$"), None)


def _guess(sample: Path, preview: Preview) -> TaskInfo:
    if shape := unsupported_shape(preview, sample.suffix.lower()):
        raise InvalidJob(f"{sample}: {shape}")
    if not (task := task_for_file(sample.suffix.lower(), preview)):
        problem = (
            f"none of its columns looks like classes, scores or answers: {', '.join(map(str, preview)):.300}."
        )
        raise InvalidJob(one_line(f"{sample}: {problem} Say what to learn with --task."))
    return task


def _is_formatted(values: list[str]) -> bool:
    """Whether they are messages, or text that has been through a template."""
    return 2 * sum(holds_messages(value) or bool(_FORMATTED.search(value)) for value in values) > len(values)


def _locations(paths: list[str]) -> str | list[str]:
    """A split's shards become a pattern."""
    patterns = list(dict.fromkeys(re.sub(r"(?<=-)\d+-of-\d+(-[0-9a-f]+)?", "*", path) for path in paths))
    found = paths if len(paths) == 1 or ".zip/" in paths[0].lower() else patterns
    return found[0] if len(found) == 1 else found


def _name_for(data: Path) -> str:
    path = data.resolve()
    words = path.parent.name if path.stem.lower() == split_named(path.name) else path.stem
    return re.sub(r"[^a-z0-9]+", "-", words.lower())[:40].strip("-") or "first-model"


def _sample_in(data: Path) -> Path:
    """Images count before tables, as they do when the data is read, and tables before a README.txt."""
    files = files_in(data) or [data]
    formats = (readers.TABLE_FORMATS, readers.FORMATS)
    readable = (file for known in formats for file in files if suffix_of(file.name) in known)
    return next(filter(_is_media, files), None) or next(readable, files[0])


def _is_media(file: Path) -> bool:
    columns = (column for task in TASKS.values() for column in task.columns.values())
    return any(file.suffix.lower() in feature_of(column).media_suffixes for column in columns)


def _preview(file: Path, encoding: str | None) -> Preview:
    with as_local_file(file) as path, needing_train_extra():
        path.stat()
        return {} if _is_media(file) else readers.preview(DataFile(str(file), path, encoding or "utf-8"))
