import shlex

import pytest
import typer

from qfbench.cli.main import app

GROUP = typer.main.get_command(app)


@pytest.mark.parametrize("words", [[], *([name] for name in GROUP.commands)], ids=str)
def test_each_help_ends_with_an_example_that_its_command_accepts(cli, words):
    outcome = cli(*words, "--help")
    _, found, example = outcome.out.rpartition("Example:")
    assert outcome.code == 0 and found
    program, name, *arguments = shlex.split(example)
    assert program == "qfbench" and words in ([], [name])
    GROUP.commands[name].make_context(name, arguments)  # raises for a flag or value that it lacks
