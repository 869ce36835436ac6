"""The command line. Heavy libraries are imported by the commands that need them."""

import json
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click
import yaml

from finetune.manifest import load_job
from finetune_api.reasons import BAD_INPUT, RETRYABLE, JobError, Reason

if TYPE_CHECKING:
    from finetune_workloads.local.run import LocalRun

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_STOPPED = 1, 2, 130

manifest_argument = click.argument("file", type=click.Path(path_type=Path))
run_dir_option = click.option(
    "--run-dir",
    metavar="FOLDER",
    help="The run folder, here or in a bucket. By default a new one in spec.output.",
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            _leave("Stopped. Run it again to continue from the last checkpoint.", EXIT_STOPPED)
        except JobError as error:
            if error.reason == Reason.STOPPED:
                _leave(f"{error} Run it again to continue.", EXIT_STOPPED)
            if error.reason in BAD_INPUT or error.reason == Reason.HUB_UNREACHABLE:
                _leave(f"Error: {error}", EXIT_BAD_INPUT)
            again = " Run it again to continue from the last checkpoint." if error.reason in RETRYABLE else ""
            _leave(f"Error: {error}{again}", EXIT_FAILED)


@click.group(cls=_Commands)
@click.version_option(package_name="finetune-operator")
def main() -> None:
    """Fine-tune a model from a FineTuneJob manifest."""


@main.command()
@manifest_argument
@run_dir_option
def run(file: Path, run_dir: str | None) -> None:
    """Train FILE on this machine. Run again, it resumes."""
    from finetune.display import show_progress, show_result

    local = _local_run(file, run_dir)
    with show_progress() as watcher:
        result = local.run(watcher)
    show_result(result.metrics, result.best_step, result.steps, str(local.folder.model))


@main.command()
@manifest_argument
@run_dir_option
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def check(file: Path, run_dir: str | None, as_json: bool) -> None:
    """Check FILE's spec, data, model and output, without training."""
    from finetune.display import show_dataset

    dataset = _local_run(file, run_dir).check()
    if as_json:
        click.echo(json.dumps(dataset.to_json(), indent=2))
    else:
        show_dataset(dataset.to_json(), dataset.cautions())


@main.command()
@manifest_argument
def render(file: Path) -> None:
    """Print the RayJob that the operator would create for FILE.

    The chart's values are taken to be its defaults. FINETUNE_SETTINGS, as the chart sets it in the
    operator's pod, changes them.
    """
    from finetune_operator.render.pod import assignment_for
    from finetune_operator.render.rayjob import render_rayjob
    from finetune_operator.settings import Settings

    job, settings = load_job(file), Settings.from_environment()
    rayjob = render_rayjob(job, assignment_for(job, settings), settings)
    # Through JSON, or parts that stand twice would be written as YAML aliases.
    click.echo(yaml.safe_dump(json.loads(json.dumps(rayjob)), sort_keys=False), nl=False)


def _local_run(file: Path, run_dir: str | None) -> "LocalRun":
    job = load_job(file)
    try:
        from finetune_workloads.local.run import LocalRun
    except ModuleNotFoundError as error:
        _leave(
            f"Error: this needs {error.name}. Install finetune-operator with its `train` extra.", EXIT_FAILED
        )
    scratch = tempfile.TemporaryDirectory(prefix="finetune-", ignore_cleanup_errors=True)
    return LocalRun(job, file.parent, Path(click.get_current_context().with_resource(scratch)), run_dir)


def _leave(message: str, code: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(code)
