"""Holds a fast path to account for the ends that a worker cannot catch: a kill, a hang, a spoiled GPU."""

from finetune_api.reasons import Reason
from finetune_runtime.engine.events import Ended, Plan
from finetune_runtime.run_folder.execution import PLAIN, Verdicts
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.records import read_record, write_record

_CRASHES = (Reason.WORKER_LOST, Reason.STALLED, Reason.TRAINING_ERROR)
_ON_THE_PATH = (Reason.TRAINING, Reason.VALIDATING)


def verdicts_so_far(plan: Plan) -> Verdicts:
    """A try that is still open has failed, unless its attempt was evicted."""
    verdicts = read_record(plan.verdicts_file, Verdicts) or Verdicts()
    if not verdicts.trying:
        return verdicts
    records = RunFolder(plan.run_folder).attempts.records()
    ends = {record.attempt.number: record.closed().reason for record in records}
    if ends.get(verdicts.attempt) in (Reason.STOPPED, Reason.STORAGE_ERROR):
        return verdicts.replace(trying=None)
    return verdicts.with_failure(verdicts.trying, "the job was killed while it was tried")


def blame_path(plan: Plan, end: Ended, stage: Reason) -> Ended:
    """PathFailed, once that is written down, or else the same end."""
    if end.reason not in (*_CRASHES, Reason.OUT_OF_MEMORY, Reason.LOSS_NOT_FINITE):
        return end
    verdicts = read_record(plan.verdicts_file, Verdicts)
    if verdicts is None or verdicts.attempt != plan.attempt:
        return end
    rung, first_step = verdicts.trying or verdicts.path, plan.checkpoint.step if plan.checkpoint else 0
    if not verdicts.trying:
        if rung == PLAIN or stage not in _ON_THE_PATH or end.reason == Reason.OUT_OF_MEMORY:
            return end
        # One crash may be the node's. A second, with no checkpoint between them, is taken to be the path's.
        if end.reason in _CRASHES and verdicts.crashed_from != first_step:
            write_record(plan.verdicts_file, verdicts.replace(crashed_from=first_step))
            return end
    cause = "the loss stopped being finite" if end.reason == Reason.LOSS_NOT_FINITE else end.message
    verdicts = verdicts.with_failure(rung, cause).replace(path=PLAIN)
    write_record(plan.verdicts_file, verdicts)
    return Ended(reason=Reason.PATH_FAILED, message=f"{verdicts.rungs[rung].reason} A lower path follows.")
