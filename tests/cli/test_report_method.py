"""The section "Method" of the report."""

import json

import pytest

from qfbench.core.record import read_runs
from qfbench.report.grid import build_grid
from qfbench.report.method import method_tables
from tests.data.publishers import publish_all
from tests.data.server import loopback
from tests.made_up_runs import add_run


def texts_of(results):
    tables = method_tables(build_grid(read_runs(results)[0]))
    return {one.title: [[entry.text for entry in row] for row in one.rows] for one in tables}


def test_settings_that_data_sets_share_stand_once(tmp_path):
    for name, leaves, seconds in ("a", 31, 60), ("b", 255, 90):
        for seed in 0, 1:
            params = {"rate": 0.1, "leaves": leaves, "tried": seed}
            limits = {"seconds": seconds + seed, "memory_mb": 2048}
            fields = {"params": params, "limits": limits, "budget": 600, "model": "xgboost-strong"}
            add_run(
                tmp_path,
                name,
                "mine",
                seed,
                **fields,
                rows={"train": 9000 + seed, "valid": 2, "test": 3},
            )
    found = texts_of(tmp_path)
    assert found["Hyperparameters and limits"] == [
        ["mine (xgboost-strong)", "all", "", "", "encoding=leak-free; rate=0.1; tried=0 or 1"],
        ["", "a", "0, 1", "1m00s to 1m01s, 2,048 MB (from a budget)", "leaves=31"],
        ["", "b", "0, 1", "1m30s to 1m31s, 2,048 MB (from a budget)", "leaves=255"],
    ]
    assert found["Data"][0][5:8] == ["9,000 to 9,001", "2", "3"]
    ((name, source),) = found["Citations"]
    assert (name, "XGBoost" in source) == ("mine", True)


def test_a_users_module_is_not_credited_to_others_and_a_missing_limit_is_told(tmp_path):
    for seed, limits in enumerate([{"seconds": 600}, {}]):
        add_run(tmp_path, "t", "mine", seed, model="mlp:Net", limits=limits)
    found = texts_of(tmp_path)
    assert "Citations" not in found
    assert found["Hyperparameters and limits"][1][3] == "10m00s or none"


@pytest.mark.slow
def test_a_run_carries_its_splits_and_citation_to_a_machine_without_the_data(cli, tmp_path):
    with loopback() as server:
        publish_all(server, tmp_path / "datasets")
        assert cli("download", "higgs").code == 0
    assert cli("train", "--dataset=higgs", "--model=constant").code == 0
    assert cli("report", "-o", "r.html", "--data-dir=nowhere").code == 0
    (run,), page = read_runs(tmp_path / "results")[0], (tmp_path / "r.html").read_text()
    manifest = json.loads((tmp_path / "datasets/prepared/higgs/manifest.json").read_bytes())
    assert run.record.rows == {name: split["rows"] for name, split in manifest["splits"].items()}
    assert "Baldi, Sadowski and Whiteson" in page
    assert manifest["fingerprint"][:16] in page
