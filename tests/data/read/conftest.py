import pytest


@pytest.fixture
def run_import(cli):
    """Import a file as the data set `t`, with the target `target`."""
    return lambda path, *flags: cli("import", path, "--name", "t", "--target", "target", *flags)
