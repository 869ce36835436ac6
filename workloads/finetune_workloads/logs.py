"""Sends the libraries' chatter to the run's log instead of the terminal."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

OWN_LOGGER = "finetune_workloads"
LINE_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(message)s")


def capture_libraries(handler: logging.Handler | None = None) -> None:
    """Call it before transformers is imported."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise transformers asks a service to convert a model that has no safetensors, in the user's name.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    import huggingface_hub.utils.logging
    import transformers.utils.logging

    transformers.utils.logging.get_logger()
    huggingface_hub.utils.logging.get_logger()
    for name in ("transformers", "huggingface_hub"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # or a full disk prints a traceback for every line
    logging.getLogger(OWN_LOGGER).setLevel(logging.DEBUG)
    logging.getLogger().addHandler(handler or logging.NullHandler())


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(LINE_FORMAT)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        with suppress(OSError):  # a full disk is reported already
            handler.close()
