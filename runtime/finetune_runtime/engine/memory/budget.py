"""A running job's memory settings: the estimator's, and then thriftier ones whenever memory runs out."""

import logging
from math import ceil
from typing import NoReturn

from finetune_api.reasons import JobError, Reason
from finetune_api.status import MemorySettings
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.memory.cards import Card
from finetune_runtime.engine.memory.estimate import Estimator, may_shard, most_rows
from finetune_runtime.engine.model import loader_of
from finetune_runtime.run_folder.execution import MemoryRecord
from finetune_runtime.run_folder.records import read_record, write_record
from finetune_runtime.storage.errors import storage_errors

log = logging.getLogger(__name__)

ESTIMATED_DEVICES = {"cuda"}
"""A CPU does not say when it is full."""
_ALL_LAYERS = 10**6


class MemoryBudget:
    def __init__(self, config: TrainConfig, group: DistContext, longest: int) -> None:
        self._config, self._group, self._longest = config, group, longest
        training, device = config.spec.training, group.device
        card = Card.of(device) if device.type in ESTIMATED_DEVICES else None
        self._setting = f"{group.size} x {group.first_text(card.name if card else 'CPU')}"
        self._may_shard = may_shard(config.spec, group.size)
        self._estimator = card and Estimator(config.spec, loader_of(config), card, group.size, longest)
        self.rows = self._most_rows = most_rows(config.spec, group.size)
        """The most in a micro-batch."""
        self.layers = 0
        """How many can be recomputed."""

        known = read_record(config.memory_file, MemoryRecord)
        if known and known.setting == self._setting:  # or a resume would run out of memory all over again
            self.settings, self.rows = known.settings, min(known.rows, self.rows)
        else:  # the ranks' GPUs may differ, and all must cut a batch alike
            chosen = self._choose(sharded=self._may_shard and bool(training.sharded)).model_dump_json()
            self.settings = MemorySettings.model_validate_json(group.first_text(chosen) or "")

    @property
    def was_split(self) -> bool:
        return self.rows < self._most_rows

    def limit_to(self, layers: int) -> None:
        """Once the model is there."""
        self.layers = layers
        self.settings = self.settings.replace(recomputed_layers=min(self.settings.recomputed_layers, layers))

    def economize(self) -> None:
        """All ranks call it, and go on with less."""
        if not self._take_next():
            self.restart("A single row does not fit in the GPU's memory.")
        if self._group.is_main:
            self._write()
            log.warning("Out of GPU memory: now %s. The batch is the same.", self._summary)

    def restart(self, problem: str, in_a_pass: bool = False) -> NoReturn:
        """Ends the attempt, where the ranks cannot go on together: with thriftier settings for the next one,
        if there are any. Any rank may call it."""
        if self._may_shard and not self.settings.sharded:
            self.settings, self.rows = self._choose(sharded=True), self._most_rows
        elif not (in_a_pass and self._take_next()):
            raise out_of_gpu_memory(problem)
        self._write()
        raise JobError(
            Reason.PATH_FAILED, f"Out of GPU memory. The next attempt goes on with: {self._summary}."
        )

    def _choose(self, sharded: bool) -> MemorySettings:
        try:
            if self._estimator:
                return self._estimator.choose(must_shard=sharded)
        except Exception:  # a model that cannot be built without its weights may train all the same
            log.debug("There is no estimate of memory.", exc_info=True)
        told = self._config.spec.training.gradient_checkpointing
        return MemorySettings(sharded=sharded, recomputed_layers=_ALL_LAYERS if told else 0)

    def _take_next(self) -> bool:
        settings, told = self.settings, self._config.spec.training.gradient_checkpointing
        left = self.layers - settings.recomputed_layers
        if settings.max_tokens and settings.max_tokens > self._longest:
            self.settings = settings.replace(max_tokens=max(self._longest, settings.max_tokens // 2))
        elif self.rows > 1 and not (settings.max_tokens and left and told is None):
            self.rows = ceil(self.rows / 2)
        elif left and told is None:
            self.settings = settings.replace(recomputed_layers=self.layers - left // 2)
        else:
            return False
        return True

    @property
    def _summary(self) -> str:
        rows = [f"up to {self.rows} rows at a time"] * self.was_split
        return ", ".join(filter(None, [self.settings.summary, *rows]))

    def _write(self) -> None:
        with storage_errors():
            record = MemoryRecord(setting=self._setting, settings=self.settings, rows=self.rows)
            write_record(self._config.memory_file, record)


def out_of_gpu_memory(problem: str) -> JobError:
    remedy = "`finetune plan` lists the changes that would make it fit, such as spec.model.lora or more GPUs."
    return JobError(Reason.OUT_OF_GPU_MEMORY, f"{problem} {remedy}")
