"""An edit of a user's model makes new runs, and leaves the earlier ones as they were."""

import json
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from qfbench import load_run
from qfbench.core.files import write_files
from qfbench.core.record import read_runs
from qfbench.models.registry import Code, model_spec
from tests.runs.tables import make_dataset

SOURCE = """
from my_level import LEVEL

class Level:
    def fit(self, X, y):
        self.level = 1 / LEVEL
    def predict(self, X):
        from my_level import LEVEL
        return [self.level * LEVEL**2] * len(X)
"""
RESTLESS = """
class Zero:
    def fit(self, X, y):
        with open(__file__, "a") as source:
            print("EDITED = True", file=source)
    def predict(self, X):
        return [0.0] * len(X)
"""


def hash_of(module):
    return model_spec(f"{module}:Model").code().hash()


def test_the_hash_follows_a_module_and_its_neighbours_and_imports_neither(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pkg").mkdir()
    files = {
        "pkg/__init__.py": "raise SystemExit",
        "pkg/net.py": "from .parts import x\nimport near",
    }
    for name, text in (files | dict.fromkeys(["pkg/parts.py", "near.py", "other.py"], "")).items():
        (tmp_path / name).write_text(text)
    hashes = [hash_of("pkg.net")]
    for name in "other.py", "near.py", "pkg/parts.py", "pkg/net.py":
        (tmp_path / name).write_text("x = 1")
        hashes.append(hash_of("pkg.net"))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4
    assert hash_of("absent") is None


def test_comments_docstrings_and_layout_are_no_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hashes = []
    for text in "def f(x): return x+'a'", 'def f(x):\n  "Doc."\n  return (x + "a")  # why', "x = 1":
        (tmp_path / "net.py").write_text(text)
        hashes.append(hash_of("net"))
    assert hashes[0] == hashes[1] != hashes[2]


def test_the_libraries_that_a_users_code_imports_are_known():
    code = Code({"net.py": b"import os, lightgbm.basic\nfrom qfbench import forest"})
    assert code.imported_packages() == {"lightgbm"}


def test_the_hash_covers_a_helper_elsewhere_on_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"))
    (tmp_path / "lib").mkdir()
    (tmp_path / "net.py").write_text("import far")
    before = hash_of("net")
    (tmp_path / "lib/far.py").write_text("x = 1")
    assert hash_of("net") != before


@pytest.mark.slow
def test_an_edit_loses_no_score_and_changes_no_prediction(cli, tmp_path, monkeypatch):
    def train(level):
        (tmp_path / "my_level.py").write_text(f"LEVEL = {level}")
        return cli("train", "--dataset", "rows", "--model", "my_edited:Level")

    def shown(*flags):
        rows = json.loads(cli("compare", "--format", "json", *flags).out)["results"]
        return [row["runs"][0] for row in rows if row["status"] == "ok"]

    def level(run="rows/my_edited:Level"):
        return load_run(run, trust=True).predict(table)[0]

    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_edited.py").write_text(SOURCE)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["x", "y"])
    table.to_csv("t.csv", index=False)
    cli("import", "t.csv", "--name", "rows", "--target", "y")
    train("1")
    (first,), at_first = shown(), level()
    assert "1 already done" in train("1  # a comment").err

    assert train("0.000").code == 1
    assert (shown(), level()) == ([first], at_first)

    assert train("0.25").code == 0
    (second,) = shown()
    assert sorted(shown("--all-versions")) == sorted({first, second})
    assert level(first) == at_first != level() == level(second)

    assert "1 already done" in train("1").err
    assert (shown(), level()) == ([first], at_first)

    loaded = load_run(second, trust=True)
    shutil.rmtree(loaded.folder)
    assert pickle.loads(pickle.dumps(loaded)).predict(table)[0] == loaded.predict(table)[0]


def test_the_narrow_hash_leaves_out_what_released_runs_did_not_note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"))
    files = dict.fromkeys(["pkg/__init__.py", "lib/far.py", "near.py"], b"")
    write_files(tmp_path, files | {"pkg/net.py": b"import far, near"})
    assert model_spec("pkg.net:Model").code(narrow=True).files.keys() == {"pkg/net.py", "near.py"}


@pytest.mark.slow
def test_an_edit_during_a_suite_fails_the_runs_that_follow(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_restless.py").write_text(RESTLESS)
    make_dataset(tmp_path / "datasets", "toy", "regression")
    seeds = "--seed", "0", "--seed", "1"
    assert cli("train", "--dataset", "toy", "--model", "my_restless:Zero", *seeds).code == 1
    by_seed = {run.record.seed: run.record for run in read_runs(tmp_path / "results")[0]}
    assert (by_seed[0].status, by_seed[1].status, by_seed[1].transient) == ("ok", "failed", True)
    assert "has changed since the command began" in by_seed[1].message
