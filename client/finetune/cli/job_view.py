"""A cluster job as a person sees it: a live panel on a terminal, and a plain line for each change off it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from finetune.cli.display import LINE_SECONDS, plain_console
from finetune.jobs import FineTuneJob, figures_of
from finetune_api.status import Phase


def show_job(job: FineTuneJob) -> None:
    console = plain_console(stderr=False)
    if console.is_terminal:
        return console.print(_panel(job))
    return console.print("\n".join(f"{name:<12}{value}" for name, value in job.facts().items()))


@contextmanager
def show_changes() -> Iterator[Callable[[FineTuneJob], None]]:
    console = plain_console(stderr=True)
    if not console.is_terminal:
        yield _lines(console)
        return
    with Live(console=console, transient=True, auto_refresh=False) as live:
        yield lambda job: live.update(_panel(job), refresh=True)


def _panel(job: FineTuneJob) -> RenderableType:
    grid, progress = Table.grid(padding=(0, 2)), job.status.progress
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in job.facts().items():
        grid.add_row(name, Text(value))
        if name == "Progress" and progress and progress.total_steps and not job.status.finished:
            grid.add_row("", ProgressBar(progress.total_steps, progress.step, width=40))
    return grid


def _lines(console: Console) -> Callable[[FineTuneJob], None]:
    said, step, step_at = "", 0, 0.0

    def show(job: FineTuneJob) -> None:
        nonlocal said, step, step_at
        status, progress = job.status, job.status.progress
        position = f" Position {status.queue_position}." if status.queue_position else ""
        # Training and validating take turns too often to be news.
        news = "Running." if status.phase == Phase.RUNNING else f"{status.phase}: {status.message}{position}"
        if status.phase and not status.finished and news != said:
            console.print(said := news)
        if (
            status.phase == Phase.RUNNING
            and progress
            and progress.step != step
            and time.monotonic() - step_at >= LINE_SECONDS
        ):
            step, step_at = progress.step, time.monotonic()
            console.print(f"Progress: {figures_of(progress)}")

    return show
