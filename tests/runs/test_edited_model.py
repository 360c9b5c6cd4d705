"""A user's model that has been edited is trained again."""

import json

import numpy as np
import pandas as pd
import pytest

from qfbench.models.registry import hash_of_code
from qfbench.runs.process.workspace import Workspace

SOURCE = """
from my_level import LEVEL

class Level:
    def fit(self, X, y):
        self.level = 1 / LEVEL
    def predict(self, X):
        return [self.level] * len(X)
"""


def test_the_hash_follows_a_module_and_its_neighbours_and_imports_neither(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pkg").mkdir()
    files = {
        "pkg/__init__.py": "raise SystemExit",
        "pkg/net.py": "from .parts import x\nimport near",
    }
    for name, text in (files | dict.fromkeys(["pkg/parts.py", "near.py", "other.py"], "")).items():
        (tmp_path / name).write_text(text)
    hashes = [hash_of_code("pkg.net")]
    for name in "other.py", "near.py", "pkg/parts.py", "pkg/net.py":
        (tmp_path / name).write_text("x = 1")
        hashes.append(hash_of_code("pkg.net"))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4
    assert hash_of_code("absent") is None


def test_a_checkpoint_does_not_outlive_its_code(tmp_path):
    workspace = Workspace(tmp_path, "run")
    workspace.prepare("one")
    (workspace.checkpoints / "state").touch()
    workspace.prepare("one")
    assert workspace.can_resume()
    workspace.prepare("other")
    assert not workspace.can_resume()


@pytest.mark.slow
def test_an_edit_replaces_the_score_even_by_a_failure(cli, tmp_path):
    def train(level, *flags):
        (tmp_path / "my_level.py").write_text(f"LEVEL = {level}")
        return cli("train", "--dataset", "rows", "--model", "my_edited:Level", *flags)

    def records():
        return json.loads(cli("compare", "--runs", "--format", "json").out)

    (tmp_path / "my_edited.py").write_text(SOURCE)
    pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["x", "y"]).to_csv("t.csv")
    cli("import", "t.csv", "--name", "rows", "--target", "y")
    train("1", "--seed", 0, "--seed", 1)
    first, _ = records()
    assert "1 already done" in train("1").err
    assert "has changed, so it runs again" in train("0.1").err
    second, _ = records()
    assert second["id"] == first["id"]
    assert second["test"] > 10 * first["test"]
    assert "edited since 1 run of it" in cli("compare").err
    assert train("0.000").code == 1
    assert records()[0]["status"] == "failed"
