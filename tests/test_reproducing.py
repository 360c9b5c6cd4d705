"""The three commands that reproduce the paper, on generated rows from a loopback server."""

import json

import pytest

from tests.data.publishers import publish_all
from tests.data.server import loopback

SHRUNK = ["n_estimators=5", "n_trees=8", "max_steps=20", "max_epochs=2", "threads=1"]
SHRUNK += ["lightgbm.n_estimators=100", "lightgbm.early_stopping_rounds=3"]  # one model converges
TRAIN = ["train", "--config", "paper", *(word for one in SHRUNK for word in ("--set", one))]


def beside_paper(cli):
    outcome = cli("compare", "--paper", "--format", "json")
    assert (outcome.code, outcome.err) == (0, "")
    return json.loads(outcome.out)["results"]


def scores(cli):
    runs = json.loads(cli("compare", "--runs", "--format", "json").out)
    return {(run["model"], run["dataset"]): (run["test"], run["finished"]) for run in runs}


@pytest.mark.slow
def test_download_train_compare_without_yahoo_and_then_with_it(cli, tmp_path, monkeypatch):
    with loopback() as server:
        publish_all(server, tmp_path / "datasets")
        downloaded = cli("download")
        assert downloaded.code == 1
        assert "HF_TOKEN" in downloaded.err

        trained = cli(*TRAIN)
        assert trained.code == 1, trained.err
        assert "qfbench download yahoo" in trained.err
        for result in beside_paper(cli):
            assert result["status"] == (None if result["dataset"] == "yahoo" else "ok"), result
        before = scores(cli)
        assert len(before) == 36

        with monkeypatch.context() as patch:
            patch.setenv("HF_TOKEN", "hf_test")
            assert cli("download").code == 0

    trained = cli(*TRAIN)
    assert trained.code == 0, trained.err
    after = scores(cli)
    assert len(after) == 42
    assert before.items() <= after.items()  # nothing was trained twice

    accuracy = [result for result in beside_paper(cli) if result["table"] == 2]
    assert len(accuracy) == 42
    cells = json.loads(cli("compare", "--format", "json").out)["results"]
    too_early = {(cell["model"], cell["dataset"]): cell["too_early"] for cell in cells}
    for result in accuracy:
        assert result["ours"] == after[result["model"], result["dataset"]][0]
        assert "a test split of another size" in result["departures"]
        if result["published"] is not None:
            is_early = too_early[result["model"], result["dataset"]]
            difference = None if is_early else result["ours"] - result["published"]
            assert result["difference"] == difference
    assert not any(result["added"] or result["sample"] for result in accuracy)
    assert any(result["difference"] is not None for result in accuracy)
    assert "n_trees=8" in cli("compare", "--paper").out
    assert cli("compare").err == ""  # every run's predictions were fit for the bootstrap
