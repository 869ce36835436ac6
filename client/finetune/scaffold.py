"""A first manifest for a data file. It guesses from the first rows; `finetune check` reads them all."""

import csv
import io
import json
import os
import re
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from finetune.errors import InvalidJob
from finetune_api.base import Json
from finetune_api.job import API_VERSION, KIND

MODELS = {
    "text-classification": "distilbert/distilbert-base-uncased",
    "image-classification": "microsoft/resnet-50",
    "causal-lm": "distilbert/distilgpt2",
    "masked-lm": "distilbert/distilbert-base-uncased",
    "sft": "HuggingFaceTB/SmolLM2-135M-Instruct",
}

_ROWS = 2000
_CHARACTERS = 8 * 2**20
_LABELS = ("label", "labels", "category", "class", "intent", "sentiment", "target")
_PAIRS = (("prompt", "completion"), ("question", "answer"), ("instruction", "output"), ("prompt", "response"))
_IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")

Columns = dict[Any, list[str]]
"""The first values of each column, by its name or, without a header, its number."""


def scaffold_manifest(data: Path, folder: Path, task: str | None = None, model: str | None = None) -> str:
    """`folder` is where the manifest will be."""
    train = _beside(data, "train") or data if data.is_dir() else data
    validation = (
        _beside(train.parent, "validation", "valid", "val", "dev", "test", like=train.suffix)
        if train.stem == "train"
        else None
    )
    sample = next((path for path in sorted(train.rglob("[!.]*")) if path.is_file()), train)
    try:
        columns = _peek(sample)
    except OSError as error:
        raise InvalidJob(f"{sample}: {error.strerror}. Check the path.") from None
    except (ValueError, TypeError, AttributeError, StopIteration, csv.Error) as error:
        raise InvalidJob(
            f"{sample} cannot be read as a table in UTF-8. Save it as CSV UTF-8. {error}"
        ) from None
    except ModuleNotFoundError as error:
        raise InvalidJob(
            f"{sample} needs {error.name}. Install finetune-operator with its `train` extra."
        ) from None
    task = task or ("image-classification" if sample.suffix.lower() in _IMAGES else _task_for(columns))

    paths = {"train": train} | ({"validation": validation} if validation else {})
    section: Json = {split: os.path.relpath(path, folder) for split, path in paths.items()}
    if chosen := _columns_for(task, columns):
        section["columns"] = chosen
    if model and Path(model).is_dir():
        model = f"./{os.path.relpath(model, folder)}"
    words = train.resolve().parent.name if train.stem == "train" else train.stem
    name = re.sub(r"[^a-z0-9]+", "-", words.lower())[:40].strip("-") or "first-model"
    spec = {"task": task, "model": {"name": model or MODELS[task]}, "data": section}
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


def _peek(file: Path) -> Columns:
    kind = file.suffix.lower()
    if kind in (".txt", ".md", *_IMAGES):
        file.stat()
        return {}
    if kind == ".parquet":
        import pyarrow.parquet

        return _of_records(next(pyarrow.parquet.ParquetFile(file).iter_batches(_ROWS)).to_pylist())
    if kind == ".xlsx":
        from python_calamine import CalamineWorkbook

        sheet = CalamineWorkbook.from_path(file).get_sheet_by_index(0)
        return _of_grid([list(map(str, row)) for row in sheet.to_python(nrows=_ROWS)])
    with file.open(encoding="utf-8-sig", newline="") as opened:
        text = opened.read(_CHARACTERS)
    if not text.strip(",;|\t\r\n []"):
        raise InvalidJob(f"{file} is empty. Check the path.")
    if kind in (".json", ".jsonl", ".ndjson"):
        first = json.JSONDecoder().raw_decode(text.lstrip("[ \t\r\n"))[0]
        lines = text.split("\n")[:-1] if kind != ".json" else []
        return _of_records([first, *map(json.loads, filter(str.strip, lines[1:_ROWS]))])
    if kind not in (".csv", ".tsv"):
        raise InvalidJob(
            f"{file}: `init` reads .csv, .tsv, .jsonl, .json, .parquet, .xlsx, .txt and folders."
        )
    csv.field_size_limit(_CHARACTERS)
    grids = (list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=d), _ROWS)) for d in "\t,;|")
    return _of_grid(max(grids, key=_evenness))


def _evenness(grid: list[list[str]]) -> int:
    """How many rows have the usual number of cells, if that is more than one."""
    widths = [len(row) for row in grid if row] or [0]
    usual = max(set(widths), key=widths.count)
    return widths.count(usual) if usual > 1 else len(widths) // 2


def _of_grid(grid: list[list[str]]) -> Columns:
    filled = [sum(bool(cell.strip()) for cell in row) for row in grid]
    usual = max(set(filled) - {0}, key=filled.count)
    first, *rows = [row for row, count in zip(grid, filled, strict=True) if count >= usual]  # below any title
    columns = {at: [row[at].strip() for row in rows if at < len(row)] for at in range(len(first))}
    if any(first[at].strip() in values for at, values in columns.items() if first[at].strip()):
        return {at + 1: values for at, values in columns.items() if any(values)}  # no header
    return {first[at].strip(): values for at, values in columns.items() if first[at].strip()}


def _of_records(records: list[Json]) -> Columns:
    return {name: [str(record.get(name, "")) for record in records] for name in records[0]}


def _task_for(columns: Columns) -> str:
    names = {str(name).lower() for name in columns}
    if "messages" in names or any(names >= set(pair) for pair in _PAIRS):
        return "sft"
    if "image" in names:
        return "image-classification"
    return "text-classification" if len(columns) > 1 else "causal-lm"


def _columns_for(task: str, columns: Columns) -> Json:
    named = {str(name).lower(): name for name in columns}
    by_length = sorted(columns, key=lambda name: -sum(map(len, columns[name])))
    if not columns or (task == "sft" and "messages" in named):
        return {}
    if task in ("causal-lm", "masked-lm"):
        return {"text": named.get("text", by_length[0])}
    if len(columns) < 2:
        raise InvalidJob(f"{task} needs two columns, and the data has only {by_length[0]!r}.")
    if task == "sft":
        pair = next(
            ([named[name] for name in pair] for pair in _PAIRS if named.keys() >= set(pair)), list(columns)
        )
        return {"prompt": pair[0], "completion": pair[1]}
    field = "image" if task == "image-classification" else "text"
    given = named.get(field, next(name for name in by_length if str(name).lower() not in _LABELS[:2]))
    others = [name for name in columns if name != given]
    # Without a telling name, the label is the column that is always filled and has the fewest values.
    fewest = min(
        others,
        key=lambda name: (not all(columns[name]), len(set(columns[name])) < 2, len(set(columns[name]))),
    )
    return {
        field: given,
        "label": next((named[name] for name in _LABELS if named.get(name) in others), fewest),
    }
