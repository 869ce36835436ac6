"""Keeps torch's compiled code in the run folder, so that a preempted job need not compile it again.

Loading it runs code, and others may be able to write to the job's bucket. So it is signed with a key that
only the job's own pods have.
"""

import hmac
import logging
from contextlib import suppress
from dataclasses import dataclass

import torch

from finetune_runtime.storage import StoragePath

log = logging.getLogger(__name__)

_SIGNATURE_BYTES = 32


@dataclass
class CompileCache:
    file: StoragePath
    key: str | None
    """None in a local run, where torch's own cache outlives an attempt."""
    setting: str
    _loaded: bool = False

    def load(self) -> None:
        if not self.key:
            return
        with suppress(OSError):  # it only saves time
            content = self.file.read()
            signature, artifacts = content[:_SIGNATURE_BYTES], content[_SIGNATURE_BYTES:]
            if hmac.compare_digest(signature, self._sign(artifacts)):
                torch.compiler.load_cache_artifacts(artifacts)
                self._loaded = True
            else:
                log.info("Compiling again: %s is not this job's, or is for other hardware.", self.file.name)

    def save(self) -> None:
        if self.key and not self._loaded and (saved := torch.compiler.save_cache_artifacts()):
            with suppress(OSError):
                self.file.write(self._sign(saved[0]) + saved[0])

    def _sign(self, artifacts: bytes) -> bytes:
        return hmac.digest(f"{self.key} {self.setting}".encode(), artifacts, "sha256")
