"""A local run as a person sees it: a bar on a terminal, plain lines off it, and the result last."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from finetune.jobs import figures_of
from finetune_api.base import Json
from finetune_api.protocol import REPORT_FILE, ProgressReport
from finetune_api.reasons import redacted
from finetune_api.status import MemorySettings

if TYPE_CHECKING:
    from finetune_api.result import Result
    from finetune_runtime.run_folder.layout import RunFolder

LINE_SECONDS = 10
CLASSES_SHOWN = 20

Watcher = Callable[[ProgressReport], None]


def plain_console(stderr: bool) -> Console:
    """Users' text stays text."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.soft_wrap = not console.is_terminal
    return console


@contextmanager
def show_progress() -> Iterator[Watcher]:
    console = plain_console(stderr=True)
    handler, logger = _ConsoleHandler(console), logging.getLogger("finetune_runtime")
    logger.addHandler(handler)
    try:
        with _bar(console) if console.is_terminal else _lines(console) as watcher:
            yield watcher
    finally:
        logger.removeHandler(handler)


def show_result(result: "Result", folder: "RunFolder") -> None:
    if result.trials and result.best_trial:
        settings = result.trials[result.best_trial - 1].settings
        listed = ", ".join(f"{name} {value}" for name, value in settings.items())
        click.echo(f"Best of {len(result.trials)} trials: trial {result.best_trial}, {listed}")
    if result.best_step is not None:
        click.echo(f"Best of {result.steps} steps: step {result.best_step}")
    for name, value in result.metrics.items():
        click.echo(f"  {name:<22}{value:.4f}")
    for caution in result.cautions or ():
        click.echo(_printable(caution))
    click.echo(f"Report: {folder.path / REPORT_FILE}")
    click.echo(f"Model: {folder.model}" if folder.model.iterdir() else f"Run folder: {folder.path}")


def show_dataset(dataset: Json) -> None:
    click.echo(f"Training rows: {dataset['rows']['train']:,}")
    click.echo(f"Validation rows: {dataset['rows']['validation']:,}")
    if tokens := dataset.get("tokens"):
        lengths = "median {median:,}, 95th percentile {p95:,}, longest {longest:,}".format_map(tokens)
        click.echo(f"Tokens in a training row: {lengths} (the limit is {dataset['maxLength']:,})")
    if labels := dataset.get("labels", {}):
        click.echo(f"Classes: {len(labels):,}")
    for name in list(labels)[:CLASSES_SHOWN]:
        click.echo(f"  {labels[name]:>9,}  {name if name.isprintable() else ascii(name)}")
    if len(labels) > CLASSES_SHOWN:
        click.echo(f"  and {len(labels) - CLASSES_SHOWN:,} more, which --json lists")
    if trials := dataset.get("trials"):
        click.echo(f"Trials: {len(trials)}")
    if columns := dataset["unreadColumns"]:
        click.echo(_printable(f"Columns not read: {', '.join(columns)}"))
    for line in (*dataset["notes"], *dataset["cautions"]):
        click.echo(_printable(line))


def show_plan(plan: Json) -> None:
    gpu, seconds = plan["gpuMemoryGiB"], plan["seconds"]
    kinds = ", ".join(f"{kind} {size}" for kind, size in (plan["gpuMemory"] or {}).items())
    capacity = f" of {plan['gpuCapacityGiB']}" if plan["gpuCapacityGiB"] else ""
    settings = MemorySettings.model_validate(plan).summary
    facts = {
        "Parameters": f"{plan['parameters']:,}, of which {plan['trainedParameters']:,} are trained",
        "GPU memory": gpu and f"about {gpu}{capacity} GiB on each GPU: {kinds}",
        "Settings": settings,
        "Host memory": f"about {plan['hostMemoryGiB']} GiB in each pod",
        "Disk": f"about {plan['diskGiB']} GiB in each pod",
        "Steps": f"{plan['steps']:,}" if plan["steps"] else "not known, since the data is on the cluster",
        "Time": seconds
        and f"{timedelta(seconds=seconds)} and {plan['gpuHours']} GPU-hours, as a rough estimate",
        "Fits": {True: "yes", False: "no"}.get(plan["fits"], "not known without a known compute.accelerator"),
    }
    click.echo("\n".join(f"{name:<13}{value}" for name, value in facts.items() if value))
    if plan["changes"]:
        click.echo("\n  ".join(["Any one of these would make it fit:", *plan["changes"]]))


def show_examples(examples: list[str]) -> None:
    for number, example in enumerate(examples, 1):
        click.echo(f"Row {number}, with what is learnt between ⟦ and ⟧:\n{_printable(example)}\n")


def _printable(text: str) -> str:
    """A terminal would obey control characters."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


@contextmanager
def _bar(console: Console) -> Iterator[Watcher]:
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description:<10}"),
        BarColumn(),
        TextColumn("{task.fields[figures]}"),
    )
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Preparing", total=None, figures="")

        def watch(report: ProgressReport) -> None:
            if (progress := report.progress) and report.attempts[-1].first_step is not None:
                stage, figures = report.attempts[-1].reason, figures_of(progress)
                bar.update(
                    task,
                    description=stage,
                    total=progress.total_steps,
                    completed=progress.step,
                    figures=figures,
                )

        yield watch


@contextmanager
def _lines(console: Console) -> Iterator[Watcher]:
    shown_at, shown_step = 0.0, 0

    def watch(report: ProgressReport) -> None:
        nonlocal shown_at, shown_step
        attempt, progress = report.attempts[-1], report.progress
        is_news = progress and attempt.last_step not in (None, attempt.first_step, shown_step)
        if progress and is_news and time.monotonic() - shown_at >= LINE_SECONDS:
            shown_at, shown_step = time.monotonic(), progress.step
            console.print(f"{'Done:' if report.trials else 'Step'} {figures_of(progress)}")

    yield watch


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.INFO)
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(redacted(record.getMessage()))
