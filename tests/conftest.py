import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from qfbench.cli.main import main

if not shutil.which("nvidia-smi"):  # Triton reads this once, as it is imported
    os.environ["TRITON_INTERPRET"] = "1"


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, with data and results in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QFBENCH_DATA_DIR", str(tmp_path / "datasets"))
    monkeypatch.setenv("QFBENCH_RESULTS_DIR", str(tmp_path / "results"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("HF_TOKEN_PATH", os.devnull)

    def invoke(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def real_data():
    """The folder of real rows, with `raw/` and `suite/` in it."""
    folder = os.environ.get("QFBENCH_TEST_DATA")
    if not folder:
        pytest.skip("set QFBENCH_TEST_DATA to the folder of real rows")
    return Path(folder).resolve()
