"""The entry point: gathers the commands, and turns errors into a message and an exit code.

A command's module imports what it calls inside its function, which keeps `--help` quick.
"""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from qfbench import __version__
from qfbench.cli import (
    compare,
    download,
    explain,
    import_,
    list_,
    predict,
    report,
    terminal,
    train,
    tune,
)
from qfbench.core.errors import QfbenchError, describe

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    epilog=f"Example: {import_.EXAMPLE}",
)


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


app.command(epilog=f"Example: {download.EXAMPLE}")(download.download)
app.command("import", epilog=f"Example: {import_.EXAMPLE}")(import_.import_)
app.command(epilog=f"Example: {train.EXAMPLE}")(train.train)
app.command(epilog=f"Example: {tune.EXAMPLE}")(tune.tune)
app.command(epilog=f"Example: {compare.EXAMPLE}")(compare.compare)
app.command(epilog=f"Example: {report.EXAMPLE}")(report.report)
app.command(epilog=f"Example: {predict.EXAMPLE}")(predict.predict)
app.command(epilog=f"Example: {explain.EXAMPLE}")(explain.explain)
app.command("list", epilog=f"Example: {list_.EXAMPLE}")(list_.list_)


def main(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    try:
        app([word for word in arguments if word != "--debug"], prog_name="qfbench")
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except Exception as error:
        if "--debug" in arguments:
            raise
        terminal.error(describe(error))
        return error.exit_code if isinstance(error, QfbenchError) else 1
    return 0


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))
