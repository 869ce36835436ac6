"""Damaged files and manifests get one line and exit code 2, and never a traceback."""

import gzip
import io
import json
import os
import random
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from finetune.errors import InvalidJob
from finetune.manifest import load_job
from finetune.scaffold import scaffold_manifest
from finetune_api.reasons import JobError
from finetune_api.spec import Data
from finetune_api.tasks import TASKS
from finetune_runtime.data.conversations import conversation_in
from finetune_runtime.data.schema import Schema
from finetune_runtime.tasks.common.images import require_usable
from tests.data.test_tables import AS_OBJECTS, CLEAN, ROWS, archive, rows_in, workbook
from tests.samples import manifest
from tests.tasks.test_sft import SAME_CONVERSATIONS

TRIES = int(os.environ.get("FUZZ_TRIES", "100"))
PIECES = [
    *(
        b"[",
        b"]",
        b"{",
        b"}",
        b'"',
        b"'",
        b",",
        b"\n",
        b"\r",
        b"\0",
        b"\t",
        b"\xff",
        b"\xef\xbb\xbf",
        b"\\ud800",
    ),
    *(b"null", b"1e999", b"9" * 5000, b"[" * 5000, b": ", b"- ", b"? ", b"&a ", b"*a", b"<<: ", b"---\n"),
    *(b"!!bool ", b"!!int ", b"!!set ", b"!!binary ", b"!!timestamp ", b"!!pairs ", b".inf", b"0x", b"0b_"),
]
VALUES = [None, "", 0, 1.5, True, [], {}, [None], [[]], [{}], {"type": "text"}, "[", "null", [1], {"a": 1}]


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


FILES = {
    "a.csv": CLEAN.encode(),
    "a.tsv": CLEAN.replace(",", "\t").encode(),
    "a.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "a.jsonl": "\n".join(map(json.dumps, AS_OBJECTS)).encode(),
    "a.json": json.dumps(AS_OBJECTS).encode(),
    "a.parquet": parquet(AS_OBJECTS),
    "a.xlsx": workbook(rows=[["text", "label"], *ROWS]),
    "a.zip": archive({"a/train.csv": CLEAN, "a/dev.csv": CLEAN}),
}


def damaged(content):
    rng = random.Random(0)
    for _ in range(TRIES):
        changed = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at, piece = rng.randint(0, len(changed)), rng.choice([rng.choice(PIECES), rng.randbytes(1), b""])
            changed[at : at + rng.choice([0, len(piece), len(piece), rng.randint(1, 9)])] = piece
        yield bytes(changed)


def altered(value, rng):
    """With another value in one place."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.15:
        return rng.choice(VALUES)
    key, changed = rng.choice(list(value) if isinstance(value, dict) else range(len(value))), value.copy()
    changed[key] = altered(value[key], rng)
    return changed


def refusals(tries, attempt):
    count = 0
    for each in tries:
        try:
            attempt(each)
        except (JobError, InvalidJob) as error:
            count += "\n" not in str(error)
    return count


@pytest.mark.parametrize("name", FILES)
def test_data(tmp_path, name):
    def read(content):
        (tmp_path / name).write_bytes(content)
        with suppress(InvalidJob):
            scaffold_manifest(tmp_path / name, tmp_path, None, None, None)
        rows_in(tmp_path / name, Schema(TASKS["text-classification"], Data(train=name)))

    assert refusals([FILES[name]], read) == 0
    assert refusals(damaged(FILES[name]), read) > TRIES / 10


def test_manifests(tmp_path):
    def load(content):
        (tmp_path / "job.yaml").write_bytes(content)
        load_job(tmp_path / "job.yaml")

    sound, rng = manifest(data={"train": ["a.csv"]}, sweep={"grid": {"training.seed": [1]}}), random.Random(0)
    assert refusals(damaged(yaml.safe_dump(sound).encode()), load) > TRIES / 2
    assert refusals((yaml.safe_dump(altered(sound, rng)).encode() for _ in range(TRIES)), load) > TRIES / 2


def test_conversations():
    records, rng, refused = (
        [each for same in SAME_CONVERSATIONS.values() for each in same],
        random.Random(0),
        0,
    )
    for _ in range(20 * TRIES):
        record = rng.choice(records)
        row = {key: altered(cell, rng) if rng.random() < 0.7 else cell for key, cell in record.items()}
        row = {key: cell if isinstance(cell, str) else json.dumps(cell) for key, cell in row.items()}
        try:
            conversation_in(row | {"messages": row.get("messages") or row.get("conversations")}, as_chat=True)
        except ValueError:
            refused += 1
    assert refused > TRIES


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "TIFF", "WEBP"])
def test_images(kind):
    from PIL import Image

    (tags := Image.Exif())[0x0112] = 6
    Image.linear_gradient("L").resize((9, 7)).save(content := io.BytesIO(), kind, exif=tags)
    assert refusals(damaged(content.getvalue()), lambda each: require_usable(each, "image")) > TRIES / 10
