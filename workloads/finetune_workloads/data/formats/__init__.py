"""One reader for each format. Each yields rows as it goes, with every value as the text that was written."""

from collections.abc import Callable, Iterator

from finetune_workloads.data.columns import Row, TableFile
from finetune_workloads.data.formats.delimited import read_delimited
from finetune_workloads.data.formats.json_records import read_json
from finetune_workloads.data.formats.parquet import read_parquet
from finetune_workloads.data.formats.workbook import read_workbook

Reader = Callable[[TableFile], Iterator[Row]]

TABLE_READERS: dict[str, Reader] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}
