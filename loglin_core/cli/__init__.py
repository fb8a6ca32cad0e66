"""The `loglin` command."""

import os
import sys
import warnings
from collections.abc import Sequence

import click

import loglin_core as ll
from loglin_core.cli import compare, convert, demo, joint, query, train, use
from loglin_core.support.text import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(ll.__version__, prog_name="loglin")
def loglin() -> None:
    """Train and use log-linear models. A file named - is standard input."""


for command in (demo.demo, train.train, use.predict, use.evaluate, use.inspect, use.info):
    loglin.add_command(command)
for command in (joint.score, joint.sample, query.query, convert.convert, compare.compare):
    loglin.add_command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status. Bad input gives 2, with one line that says why."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            loglin.main(arguments, "loglin", standalone_mode=False)
            sys.stdout.flush()
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
        except click.ClickException as error:
            _say(" ".join(error.format_message().split()))
        except click.Abort:
            return 130
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except OSError as error:
            _say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except (ValueError, TypeError, MemoryError, ModuleNotFoundError) as error:
            _say(str(error) or "there is not enough memory")
        else:
            return 0
    return 2


def _say(message: str) -> None:
    click.echo(f"loglin: {printable(message)}", err=True)
