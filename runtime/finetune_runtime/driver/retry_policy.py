"""Whether a job is over, judged from its run folder alone."""

import logging

from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.reasons import OUTAGES, RETRYABLE, WITHOUT_RETRY, JobError, Reason, one_line
from finetune_api.result import Result
from finetune_api.status import CAUTIONS_SHOWN
from finetune_runtime.engine.events import AttemptEnded
from finetune_runtime.run_folder.attempts import progress_report_of
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage.errors import is_full, storage_error

log = logging.getLogger(__name__)


def success_outcome(result: Result, folder: RunFolder) -> Outcome:
    if result.trials:
        message = f"Ran {len(result.trials)} trials and exported the model of trial {result.best_trial}."
    elif result.best_step is None:
        message = "The script has ended."
    else:
        message = f"Trained {result.steps} steps and exported the model of step {result.best_step}."
    return Outcome(
        reason=Reason.COMPLETED,
        message=message,
        metrics=result.metrics,
        cautions=list(map(one_line, result.cautions[:CAUTIONS_SHOWN])) if result.cautions else None,
        has_model=bool(folder.model.iterdir()),
    )


def classify_error(error: Exception) -> AttemptEnded:
    error = storage_error(error) if isinstance(error, OSError) or is_full(error) else error
    if isinstance(error, JobError):
        if error.reason == Reason.STALLED:
            log.debug("The driver hangs at:", exc_info=error)
        return AttemptEnded(reason=error.reason, message=error.message)
    log.debug("The driver failed.", exc_info=error)
    return AttemptEnded(reason=Reason.TRAINING_ERROR, message=f"{type(error).__name__}: {error}")


def final_outcome(reason: str, message: str, retries: int, limit: int | None) -> Outcome | None:
    """What the end of an attempt means for the job. None if another attempt may follow."""
    if reason in WITHOUT_RETRY | OUTAGES:
        return None
    if reason not in RETRYABLE:
        return Outcome(reason=reason, message=one_line(message))
    if limit is None or retries < limit:
        return None
    message = f"No retry is left of {limit} (spec.limits.retries). The last fault: {message}"
    return Outcome(reason=Reason.RETRIES_EXHAUSTED, message=one_line(message))


def recorded_report(folder: RunFolder, retry_limit: int) -> ProgressReport:
    """The report of a run that no attempt is working on."""
    records = folder.attempts.records()
    if not records:
        return ProgressReport()
    last = records[-1].closed()
    if result := folder.result():  # written before the attempt's record, and the one that counts
        last = last.replace(reason=Reason.COMPLETED, message=success_outcome(result, folder).message)
    report = progress_report_of(records[:-1], records[-1].replace(attempt=last))
    if result:
        return report.replace(outcome=success_outcome(result, folder))
    return report.replace(outcome=final_outcome(last.reason, last.message, report.retries, retry_limit))
