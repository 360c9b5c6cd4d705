"""The examples of docs/own-model.md, taken from the page and run through the command line."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.models.tables import register

GUIDE = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text(encoding="utf-8")

pytestmark = pytest.mark.slow


@pytest.fixture
def qfbench(tmp_path, monkeypatch):
    """Commands run as a user's do: in a process that has only its own folder's files to find."""
    for name, text in re.findall(r"this as `(\S+)`[^\n]*\n\n```\w+\n(.*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).write_text(text)
    houses = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["size", "age"])
    houses.assign(price=3 * houses["size"] - houses.age).to_csv(
        tmp_path / "houses.csv", index=False
    )
    for variable in ("QFBENCH_DATA_DIR", "QFBENCH_RESULTS_DIR"):
        monkeypatch.delenv(variable, raising=False)

    def run(line, code=0):
        command = [sys.executable, "-P", "-m", "qfbench", *line.split()]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert ran.returncode == code, ran.stderr
        return ran

    run("import houses.csv --name houses --target price")
    return run


def records(qfbench):
    found = json.loads(qfbench("compare --runs --format json").stdout)
    return {record["label"]: record for record in found}


def assert_predicts_prices(folder):
    predicted = pd.read_csv(folder / "predictions.csv").prediction
    assert np.mean((predicted - pd.read_csv(folder / "houses.csv").price) ** 2) < 1


def test_estimators_are_trained_and_load_only_with_trust(qfbench, tmp_path):
    _, train, predict = re.findall(r"^\$ qfbench (.*)", GUIDE, re.MULTILINE)
    qfbench(train)
    found = records(qfbench)
    assert sorted(found) == ["neighbours", "random-forest"]
    assert all(record["test"] < 1 for record in found.values())
    predict = predict.replace("RUN", found["neighbours"]["id"])
    assert "--trust" in qfbench(predict.removesuffix(" --trust"), code=2).stderr
    qfbench(predict)
    assert_predicts_prices(tmp_path)


def test_an_estimator_that_cannot_be_saved_is_still_scored(qfbench, tmp_path):
    source = tmp_path / "my_model.py"
    holding = "self.shape_ = lambda x: x\n        return self\n"
    source.write_text(source.read_text().replace("return self\n", holding))
    qfbench("train --config mine.yaml --model neighbours")
    record = records(qfbench)["neighbours"]
    assert record["test"] < 1
    assert "lambda" in qfbench(f"predict {record['id']} houses.csv -o p.csv --trust", code=2).stderr


def test_a_registered_adapter_works_like_a_model_of_ours(qfbench, tmp_path, monkeypatch):
    project = tomllib.loads(re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1])["project"]
    register(tmp_path, project["entry-points"]["qfbench.models"])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "line.yaml").write_text("datasets: [houses]\nmodels: [line]\n")
    assert "Ridge regression" in qfbench("list models").stdout
    qfbench("train --config line.yaml")
    record = records(qfbench)["line"]
    assert record["params"] == {"penalty": 1.0}
    qfbench(f"predict {record['id']} houses.csv -o predictions.csv")
    assert_predicts_prices(tmp_path)


def test_a_torch_module_is_trained_tuned_explained_and_loaded_with_trust(qfbench, tmp_path):
    qfbench("train --config network.yaml --set network.training.max_steps=300")
    record = records(qfbench)["network"]
    assert record["test"] < 1
    assert record["params"]["training"]["max_steps"] == 300
    assert "--trust" in qfbench("explain houses/network", code=2).stderr
    assert "size" in qfbench("explain houses/network --trust").stdout
    qfbench("predict houses/network houses.csv -o predictions.csv --trust")
    assert_predicts_prices(tmp_path)
    qfbench("tune --config network.yaml --trials 2 --set network.training.max_steps=50 -o t.yaml")
    qfbench("train --config t.yaml --dry-run")
