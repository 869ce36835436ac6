"""The options that several commands share."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import yaml

from finetune.client import Client
from finetune.errors import FineTuneError
from finetune.jobs import FineTuneJob
from finetune.manifest import read_override

_LOGIN = "finetune.login"


def login_options[Command: Callable[..., Any]](command: Command) -> Command:
    """As with kubectl, they may stand before the command or after it."""

    def keep(context: click.Context, option: click.Parameter, value: str | None) -> None:
        if value:
            context.meta.setdefault(_LOGIN, {})[option.name] = value

    for names, meaning in (
        (["--kubeconfig"], "The kubeconfig file."),
        (["--context"], "The kubeconfig's context."),
        (["-n", "--namespace"], "The namespace. By default the context's."),
    ):
        command = click.option(*names, help=meaning, expose_value=False, callback=keep)(command)
    return command


def client(context: click.Context | None = None) -> Client:
    return Client(**(context or click.get_current_context()).meta.get(_LOGIN, {}))


def job_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    with suppress(FineTuneError):
        return [job.name for job in client(context).list() if job.name.startswith(typed)]
    return []


def manifest_options[Command: Callable[..., Any]](command: Command) -> Command:
    meaning = "Change a field, such as training.epochs=5 or metadata.name=second. May be repeated."
    command = click.option("--set", "changes", metavar="FIELD=VALUE", multiple=True, help=meaning)(command)
    return click.argument("file", type=click.Path(path_type=Path))(command)


def job_from(file: Path, changes: tuple[str, ...]) -> FineTuneJob:
    return FineTuneJob.from_file(file, dict(map(read_override, changes)))


name_argument = click.argument("name", shell_complete=job_names)
output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print it as data.")


def echo_data(data: Any, output: str) -> None:
    text = json.dumps(data, indent=2)
    # Through JSON, or parts that stand twice would be written as YAML aliases.
    click.echo(text if output == "json" else yaml.safe_dump(json.loads(text), sort_keys=False).rstrip())
