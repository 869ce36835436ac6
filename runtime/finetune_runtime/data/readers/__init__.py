"""One reader for each format. Each yields rows as it goes, with every value as the text that was written."""

from collections.abc import Callable, Iterator

from finetune_runtime.data.columns import Row, TableFile
from finetune_runtime.data.readers.csv import read_delimited
from finetune_runtime.data.readers.excel import read_workbook
from finetune_runtime.data.readers.json import read_json
from finetune_runtime.data.readers.parquet import read_parquet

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
