"""What a person sees: a bar on a terminal, plain lines off it, and the result last."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from finetune_api import status
from finetune_api.base import Json
from finetune_api.pod import Report

LINE_SECONDS = 10
CLASSES_SHOWN = 20

Watcher = Callable[[Report], None]


@contextmanager
def show_progress() -> Iterator[Watcher]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    handler, logger = _ConsoleHandler(console), logging.getLogger("finetune_workloads")
    logger.addHandler(handler)
    try:
        with _bar(console) if console.is_terminal else _lines(console) as watcher:
            yield watcher
    finally:
        logger.removeHandler(handler)


def show_result(metrics: dict[str, float], best_step: int, steps: int, model: str) -> None:
    click.echo(f"Best of {steps} steps: step {best_step}")
    for name, value in metrics.items():
        click.echo(f"  {name:<22}{value:.4f}")
    click.echo(f"Model: {model}")


def show_dataset(dataset: Json, cautions: list[str]) -> None:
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
    for caution in cautions:
        click.echo(caution)
    click.echo("Ready to train.")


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

        def watch(report: Report) -> None:
            if (progress := report.progress) and report.attempts[-1].first_step is not None:
                stage, figures = report.attempts[-1].reason, _figures(progress)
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

    def watch(report: Report) -> None:
        nonlocal shown_at, shown_step
        attempt, progress = report.attempts[-1], report.progress
        is_news = progress and attempt.last_step not in (None, attempt.first_step, shown_step)
        if progress and is_news and time.monotonic() - shown_at >= LINE_SECONDS:
            shown_at, shown_step = time.monotonic(), progress.step
            console.print(f"Step {_figures(progress)}")

    yield watch


def _figures(progress: status.Progress) -> str:
    loss = f", loss {progress.loss:.4f}" if progress.loss is not None else ""
    left = f", {timedelta(seconds=progress.seconds_left)} left" if progress.seconds_left is not None else ""
    return f"{progress.summary}{loss}{left}"


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__(logging.INFO)
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage())
