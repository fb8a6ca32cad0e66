"""The `loglin` command."""

import contextlib
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence

import click

import loglin_core as ll
from loglin_core.cli import (
    bench,
    compare,
    convert,
    demo,
    describe,
    inference,
    predict,
    scoring,
    serving,
    train,
)
from loglin_core.support.system import is_closed_pipe, termination_signals
from loglin_core.support.text import printable

# The readers' messages name their arguments, each of which has a flag of the same name.
_ARGUMENT = re.compile("`(columns|decimal|encoding|header|label|offsets|sentence|separator|text)`")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(ll.__version__, prog_name="loglin")
def loglin() -> None:
    """Train and use log-linear models. A file named - is standard input."""


for command in (
    *(train.train, predict.predict, predict.evaluate, compare.compare, convert.convert, demo.demo),
    *(scoring.score, inference.sample, inference.query, describe.inspect, describe.info),
    *(serving.calibrate, serving.compress, bench.bench),
):
    loglin.add_command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 2 for bad input, with one line that says why."""
    with warnings.catch_warnings(), _termination_as_ctrl_c():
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
        except OSError as error:
            if is_closed_pipe(error):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 1
            _say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except (ValueError, TypeError, MemoryError, ModuleNotFoundError) as error:
            _say(str(error) or "there is not enough memory")
        else:
            return 0
    return 2


@contextlib.contextmanager
def _termination_as_ctrl_c() -> Iterator[None]:
    """Let `kill`, a job scheduler or a closed terminal end the command as Ctrl-C does."""
    is_main = threading.current_thread() is threading.main_thread()
    # A signal that is being ignored, as under nohup, stays so.
    numbers = [
        n for n in termination_signals() if is_main and signal.getsignal(n) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _say(message: str) -> None:
    message = _ARGUMENT.sub(r"--\1", message).replace("set --header", "set --header or --no-header")
    click.echo(f"loglin: {printable(message)}", err=True)
