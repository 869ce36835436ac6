"""Chooses the path that trains: each rung is written down, checked and timed, and all ranks agree on it.

A rung is one of the fast paths, and the ladder is their order.

A GPU of the user's kind was probably never at hand, so every job is its own hardware test. What no `except`
can catch is left to `driver.step_down`.
"""

import gc
import zlib

import numpy as np
import torch
import transformers

from finetune_api.reasons import JobError, Reason, one_line
from finetune_api.status import Execution
from finetune_runtime.data.dataset import ArrowDataset
from finetune_runtime.data.sampler import BatchSampler, Indices
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.devices import time_when_done
from finetune_runtime.engine.distributed import DistContext
from finetune_runtime.engine.events import Notify, PathCheckStarted
from finetune_runtime.engine.selection.compile_cache import CompileCache
from finetune_runtime.engine.selection.rungs import Rungs
from finetune_runtime.engine.selection.self_check import SelfCheck
from finetune_runtime.engine.step import Fault, StepExecutor, fault_of
from finetune_runtime.run_folder.execution import (
    COMPILED,
    GRAPHS,
    PLAIN,
    RUNGS,
    UNPADDED,
    ExecutionRecord,
    PathCheck,
)
from finetune_runtime.run_folder.records import write_record
from finetune_runtime.storage.errors import storage_errors

REVISION = 1
"""Raise it when the paths change, so that a resumed job checks them again."""
LEAST_GAIN = {UNPADDED: 1.0, GRAPHS: 1.05, COMPILED: 1.05}
"""The first rung also saves memory."""
TIMED_DEVICES = {"cuda"}
"""Elsewhere a time is only reported, so that equal runs stay equal to the bit."""
SPOILED_BY_ERRORS = {"cuda"}
"""After a bad access or a failed capture, nothing on the device can be trusted in this process."""
STEPS_WORTH_TIMING = 200
_TIMING_ROUNDS, _TIMING_SECONDS = 5, 0.5
_NO_MEMORY = "there was no memory left to check it"


class Ladder:
    def __init__(
        self,
        config: TrainConfig,
        executor: StepExecutor,
        group: DistContext,
        split: ArrowDataset,
        notify: Notify,
    ) -> None:
        self._config, self._executor, self._group = config, executor, group
        self._split, self._notify = split, notify
        self._rungs = Rungs(executor, int(split.sizes.max()))
        self._timed = group.device.type in TIMED_DEVICES
        setting = self._setting()
        known = (
            config.execution_record
            if config.execution_record.setting == setting
            else ExecutionRecord(setting=setting)
        )
        self._record = known.replace(attempt=config.attempt, path=PLAIN)
        self._cache = CompileCache(config.compile_cache, config.cache_key, setting)
        self._passed: list[str] = []
        self._spoiled_by: str | None = None
        self._obstacles: dict[str, str] = {}

    @property
    def execution(self) -> Execution:
        record, reasons = self._record, []
        for rung in (rung for rung in RUNGS if rung not in self._passed):
            check = record.rungs.get(rung)
            reasons.append(self._obstacles.get(rung) or (check.reason if check else None))
        seconds = self._passed and record.rungs[self._passed[-1]].seconds
        return Execution(
            path=record.path,
            reason=one_line(" ".join(dict.fromkeys(filter(None, reasons)))) or None,
            memory=memory if (memory := self._executor.memory.settings).summary else None,
            speedup=round(record.plain_seconds / seconds, 2) if record.plain_seconds and seconds else None,
        )

    def climb(self, sampler: BatchSampler, step: int) -> None:
        """Before an attempt's first step, when there is nothing to save: an eviction need not wait for it."""
        self._batch, self._steps_left = sampler.batch(step), sampler.total_steps - step
        seconds = 0.0
        for rung in RUNGS:
            if self._is_barred(rung, seconds):
                if rung == UNPADDED:
                    break
                continue
            check = self._record.rungs.get(rung)
            # A check is kept, so that a resumed job takes the same path. Only its code must be made again.
            if check is None or (check.outcome == "passed" and rung != UNPADDED):
                self._write(self._record.replace(trying=rung))
                if self._group.is_main:
                    self._notify(PathCheckStarted(path=rung))
                self._write(self._try(rung, check))
                check = self._record.rungs[rung]
            if check.outcome == "failed":
                break
            if check.outcome == "passed":
                self._passed.append(rung)
            seconds = min(filter(None, [seconds, check.seconds]), default=0.0)
        self._settle()

    def recover(self, own: Fault) -> None:
        """After a pass that went wrong on some rank. The weights are unchanged, so it can be made again."""
        fault = self._agreed(own)
        if fault.error:
            self._record = self._record.with_failure(self._passed.pop(), fault.error)
        elif GRAPHS in self._passed:
            self._passed.remove(GRAPHS)
            self._record = self._record.with_check(GRAPHS, _too_large(GRAPHS))
        else:
            self._executor.memory.economize()
        self._settle()

    def _is_barred(self, rung: str, seconds: float) -> bool:
        """`seconds` are those of the timed rows."""
        rows = self._timed_rows()
        passes = len(self._executor.cut(self._split, rows, 0))
        left = seconds * len(self._batch) / len(rows) * self._steps_left
        if obstacle := self._group.first_text(self._rungs.obstacle(rung, seconds / passes, left)):
            self._obstacles[rung] = obstacle
        return bool(obstacle)

    def _try(self, rung: str, known: PathCheck | None) -> ExecutionRecord:
        self._use([])  # frees the graphs of the rung below
        own, sharded = fault_of(lambda: self._build_and_check(rung)), self._executor.sharded
        if sharded and (own.out_of_memory or own.unexpected):  # the other ranks may be waiting within a layer
            self._spoiled_by = own.error or _NO_MEMORY
            self._store(self._record.with_failure(rung, self._spoiled_by))
            self._end_if_spoiled()
        fault, check = self._agreed(own), known or PathCheck(outcome="passed")
        # A sharded job does not risk its memory on timing the plain path.
        if not (known or fault or sharded) and (self._timed or self._steps_left >= STEPS_WORTH_TIMING):
            fault, check = self._race(rung)
        if fault.error or (fault and rung == UNPADDED):
            return self._record.with_failure(rung, fault.error or _NO_MEMORY)
        if rung == COMPILED and not fault and self._group.is_main:
            self._cache.save()
        return self._record.with_check(rung, _too_large(rung) if fault else check)

    def _build_and_check(self, rung: str) -> None:
        executor = self._executor
        if rung == COMPILED:
            self._cache.load()
        executor.path = self._rungs.path_of([*self._passed, rung])
        check = SelfCheck(executor, self._rungs.sketcher, self._split, self._batch)
        if rung == UNPADDED:
            check.against_plain(executor.path)
        else:
            typical = executor.cut(self._split, self._timed_rows(), 0)[0]
            check.against_unpadded(executor.path, self._rungs.unpadded, typical)

    def _race(self, rung: str) -> tuple[Fault, PathCheck]:
        executor = self._executor
        fault, seconds = self._time()
        while rung == UNPADDED and fault.out_of_memory and not fault.error:
            executor.memory.economize()
            fault, seconds = self._time()
        if rung == UNPADDED and not fault:
            executor.path = executor.plain
            too_large, plain_seconds = self._time()
            self._record = self._record.replace(plain_seconds=None if too_large else plain_seconds)
        below = self._record.rungs[self._passed[-1]].seconds if self._passed else self._record.plain_seconds
        if self._timed and below and not fault and below / seconds < LEAST_GAIN[rung]:
            reason = (
                f"The {rung} path took {seconds * 1e3:.1f} ms where the one below took {below * 1e3:.1f}."
            )
            return fault, PathCheck(outcome="useless", reason=reason, seconds=seconds)
        return fault, PathCheck(outcome="passed", seconds=seconds)

    def _time(self) -> tuple[Fault, float]:
        """The best of a few rounds after a first, on the slowest rank and with the gradient's exchange."""
        executor, device, times = self._executor, self._group.device, list[float]()
        micro_batches = executor.micro_batches(self._split, self._timed_rows(), 0)
        while len(times) < 2 or (len(times) <= _TIMING_ROUNDS and sum(times[1:]) < _TIMING_SECONDS):
            began = time_when_done(device)
            fault = executor.backward(micro_batches, 0)
            executor.gradients.wait()
            times.append(float(self._group.gather(time_when_done(device) - began).max()))
            if fault := self._agreed(fault):
                return fault, 0
        return Fault(), min(times[1:])

    def _timed_rows(self) -> Indices:
        """The coming batch or, of a long one, two micro-batches of middling length for each rank."""
        rows = self._batch[np.argsort(self._split.sizes[self._batch], kind="stable")]
        spare = max(0, len(rows) - 2 * len(self._executor.cut(self._split, rows, 0)[0]) * self._group.size)
        return rows[spare // 2 : len(rows) - (spare + 1) // 2]

    def _agreed(self, own: Fault) -> Fault:
        out_of_memory, failed, unexpected = self._group.any_rank(
            own.out_of_memory, bool(own.error), own.unexpected
        )
        error = self._group.first_text(own.error) if failed else None
        if unexpected and self._group.device.type in SPOILED_BY_ERRORS:
            self._spoiled_by = error
        return Fault(out_of_memory, error)

    def _settle(self) -> None:
        if self._passed or self._record.rungs:
            self._write(self._record.replace(path=self._passed[-1] if self._passed else PLAIN))
        if not self._passed:
            self._rungs.forget()
        self._use(self._passed)

    def _use(self, rungs: list[str]) -> None:
        self._executor.path = self._rungs.path_of(rungs)
        if self._group.device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()

    def _write(self, record: ExecutionRecord) -> None:
        """Then ends the attempt, if the process is spoiled."""
        self._record = record
        if self._group.is_main:
            self._store(record)
        self._group.any_rank(False)  # no rank begins a try before it is written down
        self._end_if_spoiled()

    def _store(self, record: ExecutionRecord) -> None:
        with storage_errors():
            write_record(self._config.execution_file, record)

    def _end_if_spoiled(self) -> None:
        if self._spoiled_by:
            message = f"A fast path failed, and a lower one follows in a new process. {self._spoiled_by}"
            raise JobError(Reason.PATH_FAILED, message)

    def _setting(self) -> str:
        device = self._group.device
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
        recomputed = ", recomputed" if self._config.spec.training.gradient_checkpointing else ""
        recomputed += ", sharded" * self._executor.sharded
        own = f"{name}, {self._executor.dtype}{recomputed}, {versions}"
        everyones = int(self._group.gather(zlib.crc32(own.encode())).sum())
        return f"{self._group.size} x {self._group.first_text(own)}, paths {REVISION}, {everyones:x}"


def _too_large(rung: str) -> PathCheck:
    return PathCheck(outcome="useless", reason=f"The {rung} path does not fit in the GPU's memory.")
