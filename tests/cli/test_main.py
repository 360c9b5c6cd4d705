import os
import shlex
import subprocess
import sys

import pytest
import typer

from qfbench.cli.main import app

GROUP = typer.main.get_command(app)


@pytest.mark.parametrize("words", [[], *([name] for name in GROUP.commands)], ids=str)
def test_each_help_ends_with_an_example_that_its_command_accepts(cli, words):
    outcome = cli(*words, "--help")
    _, found, example = outcome.out.rpartition("Example:")
    assert outcome.code == 0 and found
    assert "bool" not in outcome.out and "...\n  " not in outcome.out.partition("\n")[2]
    program, name, *arguments = shlex.split(example)
    assert program == "qfbench" and words in ([], [name])
    GROUP.commands[name].make_context(name, arguments)  # raises for a flag or value that it lacks


def test_text_that_stdout_cannot_encode_is_spelt_out(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,größe\n" + "".join(f"{n % 7},{n}.5\n" for n in range(60)), "utf-8"
    )
    command = [sys.executable, "-m", "qfbench", "import", "t.csv", "--name=t", "--target=größe"]
    variables = {**os.environ, "PYTHONIOENCODING": "ascii", "QFBENCH_DATA_DIR": "datasets"}
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables)
    assert rb"gr\xf6\xdfe" in printed
