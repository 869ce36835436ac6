"""Sends the libraries' chatter to the run's log instead of the terminal."""

import io
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from finetune_api.reasons import redacted
from finetune_runtime.storage import StoragePath
from finetune_runtime.utils.startup import forbid_hub_kernels


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))


OWN_LOGGER = "finetune_runtime"
PLAIN_FORMAT = _Redacting()
LINE_FORMAT = _Redacting("%(asctime)s %(levelname)s %(message)s")
UPLOAD_SECONDS = 10


def capture_libraries(handler: logging.Handler | None = None) -> None:
    """Call it before transformers is imported."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise transformers asks a service to convert a model that has no safetensors, in the user's name.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    forbid_hub_kernels()
    import huggingface_hub.utils.logging
    import transformers.utils.logging

    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.get_logger()
    huggingface_hub.utils.logging.get_logger()
    for name in ("transformers", "huggingface_hub"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True
    capture_own(handler)


def capture_own(handler: logging.Handler | None = None) -> None:
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # or a full disk prints a traceback for every line
    logging.getLogger(OWN_LOGGER).setLevel(logging.DEBUG)
    handler = handler or logging.NullHandler()
    handler.setFormatter(PLAIN_FORMAT)
    logging.getLogger().addHandler(handler)


@contextmanager
def logging_to(file: StoragePath) -> Iterator[Callable[[], None]]:
    """Adds to the file. Yields a function that returns once all lines so far are in it."""
    if file.local_path:
        file.local_path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file.local_path, encoding="utf-8") if file.local_path else _Uploader(file)
    handler.setFormatter(LINE_FORMAT)
    logging.getLogger().addHandler(handler)
    try:
        yield handler.flush
    finally:
        logging.getLogger().removeHandler(handler)
        with suppress(OSError):  # a full disk is reported already
            handler.close()


class _Uploader(logging.Handler):
    """A bucket cannot append, so the whole log is written again every few seconds."""

    def __init__(self, file: StoragePath) -> None:
        super().__init__()
        self._file, self._content = file, io.BytesIO()
        with suppress(FileNotFoundError):
            self._content.write(file.read())
        self._uploaded = self._content.tell()
        self._uploading, self._closing = threading.Lock(), threading.Event()
        threading.Thread(target=self._keep_uploading, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        self._content.write(f"{self.format(record)}\n".encode(errors="replace"))

    def flush(self) -> None:
        with self._uploading, suppress(OSError):  # a save will say what is wrong with the storage
            if len(content := self._content.getvalue()) > self._uploaded:
                self._file.write(content)
                self._uploaded = len(content)

    def close(self) -> None:
        self._closing.set()
        super().close()

    def _keep_uploading(self) -> None:
        while not self._closing.wait(UPLOAD_SECONDS):
            self.flush()
