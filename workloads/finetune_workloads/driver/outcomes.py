"""Whether a job is over, judged from its run folder alone."""

from finetune_api.pod import Outcome, Report
from finetune_api.reasons import RETRYABLE, Reason, one_line
from finetune_workloads.runs.attempts import report_of
from finetune_workloads.runs.folder import Result, RunFolder


def success(result: Result) -> Outcome:
    message = f"Trained {result.steps} steps and exported the model of step {result.best_step}."
    return Outcome(reason=Reason.COMPLETED, message=message, metrics=result.metrics)


def failure(reason: str, message: str, retries: int, limit: int | None) -> Outcome | None:
    """What the end of an attempt means for the job. None if another attempt may follow."""
    if reason == Reason.STOPPED:
        return None
    if reason not in RETRYABLE:
        return Outcome(reason=reason, message=one_line(message))
    if limit is None or retries < limit:
        return None
    message = f"No retry is left of {limit} (spec.limits.retries). The last fault: {message}"
    return Outcome(reason=Reason.RETRIES_EXHAUSTED, message=one_line(message))


def recorded_report(folder: RunFolder, retry_limit: int) -> Report:
    """The report of a run that no attempt is working on."""
    records = folder.attempts.records()
    if not records:
        return Report()
    last = records[-1].closed()
    if result := folder.result():  # written before the attempt's record, and the one that counts
        last = last.replace(reason=Reason.COMPLETED, message=success(result).message)
    report = report_of(records[:-1], records[-1].replace(attempt=last))
    if result:
        return report.replace(outcome=success(result))
    return report.replace(outcome=failure(last.reason, last.message, report.retries, retry_limit))
