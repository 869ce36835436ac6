"""Builds the page from a run folder, at any point of its run."""

import logging
from datetime import timedelta
from importlib.resources import files

from finetune_api.protocol import REPORT_FILE
from finetune_api.reasons import FAULTS, Reason
from finetune_api.result import Result, Trial
from finetune_runtime.reporting.html.charts import charts_of
from finetune_runtime.reporting.html.timing import seconds_spent
from finetune_runtime.run_folder.attempts import AttemptRecord, progress_report_of
from finetune_runtime.run_folder.findings import Findings
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.run_folder.metrics import read_history
from finetune_runtime.run_folder.records import read_record

log = logging.getLogger(__name__)

TRIALS_DRAWN = 16


def build_report(folder: RunFolder) -> bytes:
    return _page(folder, folder.attempts.records(), folder.result())


def save_report(folder: RunFolder, records: list[AttemptRecord], result: Result | None) -> None:
    try:
        (folder.path / REPORT_FILE).write(_page(folder, records, result))
    except Exception:  # the job's own end matters more, and `finetune report` can try again
        log.warning("%s was not written.", REPORT_FILE)
        log.debug("The cause:", exc_info=True)


def _page(folder: RunFolder, records: list[AttemptRecord], result: Result | None) -> bytes:
    import jinja2
    import plotly.offline

    attempts = [*(record.closed() for record in records[:-1]), *(record.attempt for record in records[-1:])]
    report = progress_report_of(records[:-1], records[-1]) if records else None
    best = report and report.trials and report.trials.best
    trials = (result and result.trials) or [record.trial for record in folder.trials.records()]
    winner = (result and result.best_trial) or (best.number if best else None)
    if trials:  # their steps are not the job's, so its preemptions have no place on them
        histories = {
            f"trial {t.number}": read_history(folder.history(t.number)) for t in _drawn(trials, winner)
        }
        charts = charts_of(histories, [])
    else:
        charts = charts_of({"run": read_history(folder.history())}, attempts)
    encoded = folder.dataset_manifest()
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    page: str = template.render(
        name=folder.path.name,
        state=_state(attempts[-1].reason if attempts and attempts[-1].end_time else None, result),
        attempts=attempts,
        report=report,
        result=result,
        metrics=result.metrics if result else best.metrics if best else {},
        cautions=encoded.dataset.cautions() if encoded else [],
        spent=seconds_spent(records),
        duration=lambda seconds: timedelta(seconds=round(seconds)),
        charts=charts,
        trials=trials,
        winner=winner,
        findings=read_record(folder.findings, Findings) or Findings(),
        plotly=plotly.offline.get_plotlyjs() if charts else "",
    )
    return page.encode(errors="replace")


def _state(last_end: str | None, result: Result | None) -> str:
    if result:
        return "Succeeded"
    if last_end is None:
        return "In progress"
    if last_end == Reason.STOPPED:
        return "Stopped"
    return "Interrupted" if last_end in FAULTS else "Failed"


def _drawn(trials: list[Trial], winner: int | None) -> list[Trial]:
    """The winner, and those with the lowest loss."""
    scored = sorted(
        trials, key=lambda t: (t.number != winner, t.metrics["loss"] if t.metrics else float("inf"))
    )
    return sorted(scored[:TRIALS_DRAWN], key=lambda trial: trial.number)
