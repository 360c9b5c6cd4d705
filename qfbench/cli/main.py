"""The entry point: gathers the commands, and turns errors into a message and an exit code.

A command's module imports what it calls inside its function, which keeps `--help` quick.
"""

import errno
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from qfbench import __version__
from qfbench.cli import compare, report, terminal
from qfbench.core.errors import QfbenchError

_CURES = {
    errno.ENOSPC: "Free some space, and run the same command again.",
    errno.EDQUOT: "Free some space, and run the same command again.",
    errno.EACCES: "Change its permissions, or choose another place.",
    errno.EROFS: "Choose a place that can be written.",
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"qfbench {__version__}")
        raise typer.Exit


@app.callback()
def _qfbench(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark a differentiable forest and its rivals on tabular data.

    Add --debug to any command to see the traceback of an error.
    """


app.command()(compare.compare)
app.command()(report.report)


def main(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    try:
        app([word for word in arguments if word != "--debug"], prog_name="qfbench")
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except Exception as error:
        if "--debug" in arguments:
            raise
        terminal.error(_describe(error))
        return error.exit_code if isinstance(error, QfbenchError) else 1
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, QfbenchError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        place = f"{error.filename}: " if error.filename else ""
        cure = _CURES.get(error.errno, "Check the path, and run the command again.")
        return f"{place}{os.strerror(error.errno)}. {cure}"
    return f"unexpected {type(error).__name__}: {error}. Add --debug to see where it arose."


def run() -> None:
    sys.exit(main(sys.argv[1:]))
