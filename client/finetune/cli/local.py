"""The commands that need no cluster."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from finetune.cli.options import echo_data, job_from, manifest_options
from finetune.errors import InvalidJob, needing_train_extra
from finetune.jobs import FineTuneJob
from finetune_api.tasks import TASKS

if TYPE_CHECKING:
    from finetune_runtime.entrypoints.local.run import LocalRun

run_dir_option = click.option(
    "--run-dir",
    metavar="FOLDER",
    help="The run folder, here or in a bucket. By default a new one in spec.output.",
)


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(path_type=Path), default="job.yaml")
@click.option("--task", type=click.Choice(list(TASKS)), help="By default it is guessed from the data.")
@click.option("--model", help="A Hub name or a folder. By default a small model for the task.")
@click.option("--encoding", help="Of the text, such as windows-1252. By default utf-8.")
def init(data: Path, file: Path, task: str | None, model: str | None, encoding: str | None) -> None:
    """Write a first manifest for the file or folder DATA, to FILE or job.yaml."""
    from finetune.scaffold import scaffold_manifest

    if file.exists():
        raise InvalidJob(f"{file} exists already. Name another file after the data.")
    manifest, remarks = scaffold_manifest(data, file.parent, task, model, encoding)
    file.write_text(manifest, encoding="utf-8")
    click.echo(manifest)
    wrote = f"Wrote {file}. Check its columns, then `finetune run` it here or `finetune submit` it."
    click.echo("\n".join([*remarks, wrote]), err=True)


@click.command()
@manifest_options
@run_dir_option
def run(file: Path, changes: tuple[str, ...], run_dir: str | None) -> None:
    """Train FILE on this machine. Run again, it resumes."""
    from finetune.cli.display import show_progress, show_result

    local = _local_run(job_from(file, changes), run_dir)
    with show_progress() as watcher:
        result = local.run(watcher)
    show_result(result, local.folder)


@click.command()
@manifest_options
@run_dir_option
@click.option(
    "--rows",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Show N training rows as the model sees them.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def check(file: Path, changes: tuple[str, ...], run_dir: str | None, rows: int, as_json: bool) -> None:
    """Check FILE's spec, data, model and output, without training."""
    from finetune.cli.display import show_dataset, show_examples

    job = job_from(file, changes)
    checked = _local_run(job, run_dir).check(rows)
    findings = checked.dataset.to_json() | {"cautions": checked.dataset.cautions()} if checked else {}
    if checked and rows:
        findings["examples"] = [{"text": each.text, "learnt": each.learnt} for each in checked.examples]
    if job.spec.sweep:
        findings["trials"] = [settings for settings, _ in job.spec.built_in().trials()]
    if as_json:
        return echo_data(findings, "json")
    if checked:
        show_examples([each.marked for each in checked.examples])
        show_dataset(findings)
    return click.echo("Ready to train.")


@click.command()
@manifest_options
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
def plan(file: Path, changes: tuple[str, ...], as_json: bool) -> None:
    """Estimate FILE's memory, disk and time, and say whether it fits its GPUs. It needs no weights."""
    from finetune.cli.display import show_plan
    from finetune.planning import plan_for

    found = plan_for(job_from(file, changes)).model_dump(mode="json")
    echo_data(found, "json") if as_json else show_plan(found)
    if found["fits"] is False or found["problems"]:
        raise InvalidJob(" ".join(found["problems"]) or "The job is unlikely to fit its GPUs.")


@click.command()
@manifest_options
def render(file: Path, changes: tuple[str, ...]) -> None:
    """Print the RayJob that the operator would create for FILE.

    The chart's values are taken to be its defaults. FINETUNE_SETTINGS, as the chart sets it in the
    operator's pod, changes them.
    """
    from finetune_operator.render.pod import job_config_for
    from finetune_operator.render.rayjob import render_rayjob
    from finetune_operator.settings import Settings

    job, settings = job_from(file, changes), Settings.from_environment()
    echo_data(render_rayjob(job, job_config_for(job, settings), settings), "yaml")


def _local_run(job: FineTuneJob, run_dir: str | None) -> "LocalRun":
    with needing_train_extra():
        kind: type[LocalRun]
        if job.spec.custom:
            from finetune_runtime.entrypoints.local.script import LocalScript as kind
        else:
            from finetune_runtime.entrypoints.local.built_in import LocalBuiltIn as kind
    scratch = tempfile.TemporaryDirectory(prefix="finetune-", ignore_cleanup_errors=True)
    return kind(job, job.base, Path(click.get_current_context().with_resource(scratch)), run_dir)


COMMANDS = [init, run, check, plan, render]
