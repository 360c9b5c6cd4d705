from pathlib import Path

import pytest
from rich.console import Console

from qfbench.cli import terminal
from tests.made_up_runs import add_run
from tests.runs.tables import make_dataset


def row(outcome, name):
    assert outcome.code == 0
    (line,) = [line for line in outcome.out.splitlines() if line.startswith(name + " ")]
    return line


def test_datasets_show_size_state_and_terms(cli):
    make_dataset(Path("datasets"), "toy")
    (make_dataset(Path("datasets"), "broken").folder / "test.parquet").unlink()
    outcome = cli("list", "datasets")
    assert row(outcome, "toy").split()[1:5] == ["prepared", "binary", "500", "4"]
    assert all(w in row(outcome, "higgs") for w in ("not prepared", "11,000,000", "GB", "CC BY"))
    assert "damaged" in row(outcome, "broken") and "test.parquet is missing" in outcome.err


def test_models_and_configs(cli):
    assert "attention" in row(cli("list", "models"), "forest")
    assert row(cli("list", "configs"), "paper").split()[1:4] == ["7", "6", "1"]
    assert cli("list", "tables").code == 2


def test_runs_show_labels_as_text_and_skip_a_damaged_record(cli):
    empty = cli("list", "runs")
    assert empty.code == 0 and "qfbench train" in empty.err
    make_dataset(Path("datasets"))
    Path("c.yaml").write_text("models: [{model: constant, label: '[red]a_b&%'}]")
    assert cli("train", "--config", "c.yaml", "--dataset", "toy").code == 0
    (folder,) = Path("results/runs").glob("[!.]*")
    Path("results/runs/damaged").mkdir()
    outcome = cli("list", "runs")
    assert row(outcome, folder.name).split()[1:6] == ["toy", "[red]a_b&%", "0", "ok", "error"]
    assert "damaged" in outcome.err


@pytest.mark.parametrize("kind", ["datasets", "models", "configs", "runs"])
@pytest.mark.parametrize("width", [70, 80])
def test_a_narrow_terminal_breaks_no_word_and_loses_none(cli, monkeypatch, kind, width):
    add_run(Path("results"), "a-data-set-with-a-long-name", "lightgbm-strong", test=12345678.0)
    in_a_pipe = cli("list", kind).out
    monkeypatch.setattr(terminal, "stdout_console", lambda: Console(width=width, markup=False))
    folded = cli("list", kind).out
    assert max(map(len, folded.splitlines())) <= width
    assert set(folded.replace("─", "").split()) == set(in_a_pipe.replace("─", "").split())
