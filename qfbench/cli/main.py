"""The entry point: gathers the commands, and turns errors into a message and an exit code.

A command's module imports what it calls inside its function, which keeps `--help` quick.
"""

import io
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from qfbench import __version__
from qfbench.cli import compare, download, import_, list_, predict, results, status, terminal, train
from qfbench.core.errors import QfbenchError, describe

#: Each command, with the example that ends its help. The first word is its name.
_COMMANDS: dict[Callable[..., None], str] = {
    download.download: "download higgs --rows 20000",
    import_.import_: "import houses.csv --name houses --target price --drop id",
    train.train: "train --dataset houses --budget 10m",
    status.status: "status --format json",
    train.refit: "refit houses/best",
    train.tune: "tune --dataset houses --trials 30 -o tuned.yaml",
    compare.compare: "compare --dataset higgs --format markdown",
    compare.report: "report -o report.html --figures figures",
    results.pack: "pack -o results.zip",
    results.clean: "clean --unfinished --models",
    predict.predict: "predict 3fa2c1 new_houses.csv -o prices.csv",
    predict.explain: "explain 3fa2c1 --rows 2000",
    predict.export: "export houses/forest-plus -o model.onnx",
    list_.list_: "list runs --results-dir results",
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # its boxes show a flag as <bool>, and break words at 80 columns
    epilog=f"Example: qfbench {_COMMANDS[import_.import_]}",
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


for command, example in _COMMANDS.items():
    name, epilog = example.split()[0], f"Example: qfbench {example}"
    app.command(name, short_help=command.__doc__, epilog=epilog)(command)


def main(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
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
    # As an exit, it unwinds the stack, which deletes any half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main(sys.argv[1:]))
