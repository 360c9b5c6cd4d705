"""The tutorial's commands work as printed, and print what it says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.M | re.S)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_the_tutorial(tmp_path):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("QFBENCH_")}
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
    variables["OMP_NUM_THREADS"] = "1"  # other tests share the cores, and waiting threads spin
    script = ["sh", "-ec", "".join(blocks("sh"))]
    done = subprocess.run(script, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    for shown in blocks("text"):
        assert shown in done.stdout
    python = [sys.executable, "-c", "".join(blocks("python"))]
    ran = subprocess.run(python, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (ran.returncode, "forest-plus" in ran.stdout) == (0, True), ran.stderr
    small, large, middling = pd.read_csv(tmp_path / "prices.csv").prediction
    assert 0 < small < 1500 < middling < 6000 < large < 16_000
    assert "'Old mine'" in done.stderr and "Attention" in done.stdout
    assert "Permutation importance" in (tmp_path / "report.html").read_text("utf-8")
