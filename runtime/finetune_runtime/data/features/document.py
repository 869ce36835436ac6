from finetune_runtime.data.features.base import Feature


class Document(Feature):
    """Running text: a table's cell, or a passage of a text file."""

    when_empty = "skip the row"
    reads_text_files = True
