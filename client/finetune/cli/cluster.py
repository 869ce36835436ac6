"""The commands for jobs on a cluster."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from finetune import prediction
from finetune.cli.options import (
    client,
    echo_data,
    job_from,
    job_names,
    login_options,
    manifest_options,
    name_argument,
    output_option,
)
from finetune.client import Client, Named
from finetune.errors import InvalidJob, JobFailed, NotAvailable
from finetune.tables import as_text
from finetune_api.locations import is_address
from finetune_api.protocol import REPORT_FILE
from finetune_api.reasons import NOT_ADMISSIBLE, Reason
from finetune_api.status import Phase

COMMANDS: list[click.Command] = []


def command(name: str | None = None) -> Callable[[Callable[..., None]], None]:
    def register(function: Any) -> None:
        COMMANDS.append(click.command(name)(login_options(function)))

    return register


@command()
@manifest_options
@click.option("-f", "--follow", is_flag=True, help="Watch it to its end, and exit by its outcome.")
@output_option
def submit(file: Path, changes: tuple[str, ...], follow: bool, output: str | None) -> None:
    """Apply FILE, and upload the local files that it names."""
    job = job_from(file, changes)
    job = (cluster := client()).submit(job)
    click.echo(f"Submitted {job.name} to the namespace {job.metadata.namespace}.", err=bool(output))
    if follow:
        return _follow(cluster, job, None, output)
    job = cluster.verdict(job)
    if output:
        echo_data(job.to_json(), output)
    if job.status.phase == Phase.FAILED:
        raise JobFailed(job)
    if job.status.reason in NOT_ADMISSIBLE:
        click.echo(f"Warning: it cannot start as things stand. {job.status.message}", err=True)
    return None


@command("list")
@click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace.")
@click.option("-l", "--selector", default="", help="Only those with these labels.")
@output_option
def list_jobs(all_namespaces: bool, selector: str, output: str | None) -> None:
    """List jobs."""
    jobs = (cluster := client()).list(all_namespaces, selector)
    if output:
        return echo_data(
            {"apiVersion": "v1", "kind": "List", "items": [job.to_json() for job in jobs]}, output
        )
    rows = [job.row() for job in jobs]
    for row in () if all_namespaces else rows:
        del row["namespace"]
    return click.echo(
        as_text(rows) or f"No jobs in {'any namespace' if all_namespaces else cluster.namespace}.",
        err=not rows,
    )


@command()
@name_argument
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until the job has ended.")
@output_option
def status(name: str, watch: bool, output: str | None) -> None:
    """Show where a job stands, and why."""
    from finetune.cli.job_view import show_changes, show_job

    cluster = client()
    if watch:
        with show_changes() as show:
            for job in cluster.watch(name):
                show(job)
    else:
        job = cluster.get(name)
    return echo_data(job.to_json(), output) if output else show_job(job)


@command()
@name_argument
@click.option("--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help="Then exit with 124.")
@output_option
def wait(name: str, timeout: float | None, output: str | None) -> None:
    """Wait for a job's end. Exits with 0 if it succeeded, and with 1 if it failed."""
    _follow(client(), name, timeout, output)


@command()
@name_argument
@click.option("-f", "--follow", is_flag=True, help="Go on, across preemptions, until the job has ended.")
def logs(name: str, follow: bool) -> None:
    """Print the log of all of a job's attempts."""
    cluster = client()
    job = cluster.get(name)
    if not job.status.attempts:
        click.echo(f"{name} has not run. {job.status.message or ''}".strip(), err=True)
    for line in cluster.logs(job, follow):
        click.echo(line)


@command()
@name_argument
def suspend(name: str) -> None:
    """Save a job and free its quota."""
    job = client().suspend(name)
    click.echo(
        f"{name} has ended already."
        if job.status.finished
        else f"Suspended {name}. It saves first, if it is training."
    )


@command()
@name_argument
def resume(name: str) -> None:
    """Queue a suspended job again."""
    job = client().resume(name)
    if job.status.reason == Reason.DEACTIVATED:
        raise NotAvailable(f"{name} was stopped by an administrator, not suspended. {job.status.message}")
    click.echo(f"{name} has ended already." if job.status.finished else f"Resumed {name}.")


@command()
@click.argument("names", nargs=-1, required=True, shell_complete=job_names)
def delete(names: tuple[str, ...]) -> None:
    """Delete jobs. Their run folders and models stay."""
    cluster = client()
    for job in [cluster.get(name) for name in names]:
        cluster.delete(job)
        click.echo(
            f"Deleted {job.name}."
            + (f" Its files stay in {job.status.run_folder}." if job.status.attempts else "")
        )


@command()
@name_argument
@click.argument("folder", type=click.Path(path_type=Path), required=False)
def download(name: str, folder: Path | None) -> None:
    """Fetch a job's model, into FOLDER or NAME-model."""
    click.echo(client().download(name, folder))


@command()
@click.argument("model", shell_complete=job_names)
@click.argument("inputs", nargs=-1, required=True)
@click.option("--pair", "pairs", metavar="TEXT", multiple=True, help="The second text, once for each input.")
@click.option("--no-chat", is_flag=True, help="Give the text as it is, and not as a user's turn.")
@output_option
def predict(
    model: str, inputs: tuple[str, ...], pairs: tuple[str, ...], no_chat: bool, output: str | None
) -> None:
    """Try MODEL, a folder or a job's name, on texts or images' paths. It runs on this machine."""
    if pairs and len(pairs) != len(inputs):
        raise click.UsageError("Give --pair once for each input.")
    given = list(zip(inputs, pairs, strict=True)) if pairs else inputs
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(model) if _is_path(model) else client().download(model, Path(scratch, "model"))
        answers = prediction.predict(folder, given, chat=not no_chat)
    if output:
        return echo_data(answers, output)
    for answer in answers:
        scores = (
            f"{label if label.isprintable() else ascii(label)} {score:.3f}"
            for label, score in answer.get("labels", {}).items()
        )
        click.echo(f"{answer['value']:.6g}" if "value" in answer else answer.get("text", ", ".join(scores)))
    return None


@command()
@name_argument
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--open", "opens", is_flag=True, help="Open it in the browser.")
def report(name: str, file: Path | None, opens: bool) -> None:
    """Build the report of a job or a run folder as it stands now, into FILE or NAME-report.html."""
    is_folder = is_address(name) or "/" in name or Path(name, "attempts").is_dir()
    file = _report_of_folder(name, file) if is_folder else client().report(name, file)
    click.echo(file)
    if opens:
        click.launch(file.absolute().as_uri())


@command()
@output_option
def queues(output: str | None) -> None:
    """List the queues that you may use, with their GPUs."""
    found = (cluster := client()).queues()
    _echo_table(found, output, f"No queues in {cluster.namespace}. Run `finetune doctor`.")


@command()
@output_option
def doctor(output: str | None) -> None:
    """Check that the cluster can run your jobs."""
    checks = client().doctor()
    _echo_table(checks, output, "")
    sys.exit(0 if all(check.ok for check in checks) else 1)


def _follow(cluster: Client, job: Named, timeout: float | None, output: str | None) -> None:
    from finetune.cli.job_view import show_changes, show_job

    with show_changes() as show:
        ended = cluster.wait(job, timeout, show)
    return echo_data(ended.to_json(), output) if output else show_job(ended)


def _echo_table(items: Sequence[Any], output: str | None, if_empty: str) -> None:
    if output:
        return echo_data([item.to_json() for item in items], output)
    return click.echo(as_text([item.row() for item in items]) or if_empty, err=not items)


def _is_path(name: str) -> bool:
    """A folder of data may well have its job's name."""
    return "/" in name or any(
        Path(name, entry).exists() for entry in ("config.json", "adapter_config.json", "model")
    )


def _report_of_folder(address: str, file: Path | None) -> Path:
    try:
        from finetune_runtime.reporting.html.page import build_report
        from finetune_runtime.run_folder.layout import RunFolder
        from finetune_runtime.storage import storage_path

        folder = RunFolder(storage_path(address))
        if not folder.attempts.records():
            raise InvalidJob(f"{address} is not a run folder. Check the path.")
        page = build_report(folder)
    except ModuleNotFoundError as error:
        raise NotAvailable(
            f"This needs {error.name}. Install finetune-operator with its `runs` extra."
        ) from None
    file = file or Path(f"{folder.path.name}-{REPORT_FILE}")
    file.write_bytes(page)
    return file
