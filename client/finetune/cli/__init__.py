"""The command line: a thin layer over the SDK. Each command imports the heavy libraries that it needs."""

import os
import sys
from typing import Any, NoReturn

import click
from click.shell_completion import get_completion_class

from finetune.cli import cluster, local
from finetune.cli.options import login_options
from finetune.errors import FineTuneError, InvalidJob, JobFailed, JobNotFound, WaitTimeout
from finetune_api.reasons import BAD_INPUT, RETRYABLE, JobError, Reason, redacted

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_CLUSTER, EXIT_TIMEOUT, EXIT_STOPPED = 1, 2, 3, 124, 130

_AGAIN = " Run it again to continue from the last checkpoint."
_EXITS = {
    JobFailed: EXIT_FAILED,
    InvalidJob: EXIT_BAD_INPUT,
    JobNotFound: EXIT_BAD_INPUT,
    WaitTimeout: EXIT_TIMEOUT,
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            again = _AGAIN if ctx.invoked_subcommand == "run" else ""
            _leave(f"Stopped.{again}", EXIT_STOPPED, at_once=ctx.invoked_subcommand in ("check", "run"))
        except FineTuneError as error:
            _leave(f"Error: {error}", _EXITS.get(type(error), EXIT_CLUSTER))
        except JobError as error:
            if error.reason == Reason.STOPPED:
                _leave(f"{error} Run it again to continue.", EXIT_STOPPED)
            if error.reason in BAD_INPUT or error.reason == Reason.HUB_UNREACHABLE:
                _leave(f"Error: {error}", EXIT_BAD_INPUT)
            again = _AGAIN if error.reason in RETRYABLE else ""
            _leave(f"Error: {error}{again}", EXIT_FAILED, at_once=error.reason == Reason.STALLED)
        except BrokenPipeError:
            raise
        except OSError as error:
            _leave(f"Error: {error}", EXIT_FAILED)


@click.group(cls=_Commands, commands=[*local.COMMANDS, *cluster.COMMANDS])
@click.version_option(package_name="finetune-operator")
@login_options
def main() -> None:
    """Fine-tune a model from a FineTuneJob manifest, here or on a cluster."""


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script: source <(finetune completion bash)."""
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(main, {}, "finetune", "_FINETUNE_COMPLETE").source())


def _leave(message: str, code: int, at_once: bool = False) -> NoReturn:
    click.echo(redacted(message), err=True)
    if at_once:  # Python would wait for a thread that hangs
        os._exit(code)
    sys.exit(code)
