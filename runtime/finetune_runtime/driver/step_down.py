"""Holds a fast path to account for the ends that a worker cannot catch: a kill, a hang, a spoiled GPU."""

from finetune_api.reasons import Reason
from finetune_runtime.engine.config import TrainConfig
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.run_folder.execution import PLAIN, ExecutionRecord
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.records import read_record, write_record

_CRASHES = (Reason.WORKER_LOST, Reason.STALLED, Reason.TRAINING_ERROR)
_ON_THE_PATH = (Reason.TRAINING, Reason.VALIDATING)


def execution_record_so_far(config: TrainConfig) -> ExecutionRecord:
    """A try that is still open has failed, unless its attempt was evicted."""
    record = read_record(config.execution_file, ExecutionRecord) or ExecutionRecord()
    if not record.trying:
        return record
    records = RunFolder(config.run_folder).attempts.records()
    ends = {each.attempt.number: each.closed().reason for each in records}
    if ends.get(record.attempt) in (Reason.STOPPED, Reason.STORAGE_ERROR):
        return record.replace(trying=None)
    return record.with_failure(record.trying, "the job was killed while it was tried")


def blame_path(config: TrainConfig, end: AttemptEnded, stage: Reason) -> AttemptEnded:
    """PathFailed, once that is written down, or else the same end."""
    if end.reason not in (*_CRASHES, Reason.OUT_OF_MEMORY, Reason.LOSS_NOT_FINITE):
        return end
    record = read_record(config.execution_file, ExecutionRecord)
    if record is None or record.attempt != config.attempt:
        return end
    rung, first_step = record.trying or record.path, config.checkpoint.step if config.checkpoint else 0
    if not record.trying:
        if rung == PLAIN or stage not in _ON_THE_PATH or end.reason == Reason.OUT_OF_MEMORY:
            return end
        # One crash may be the node's. A second, with no checkpoint between them, is taken to be the path's.
        if end.reason in _CRASHES and record.crashed_from != first_step:
            write_record(config.execution_file, record.replace(crashed_from=first_step))
            return end
    cause = "the loss stopped being finite" if end.reason == Reason.LOSS_NOT_FINITE else end.message
    record = record.with_failure(rung, cause).replace(path=PLAIN)
    write_record(config.execution_file, record)
    return AttemptEnded(
        reason=Reason.PATH_FAILED, message=f"{record.rungs[rung].reason} A lower path follows."
    )
