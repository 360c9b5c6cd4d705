import shutil

from qfbench.core.record import MODEL
from qfbench.report.selection import class_names, is_split_by_time, load_runs


def test_a_real_run_tells_its_classes_and_that_it_is_split_by_time(cli, tmp_path):
    rows = [f"{day},{day % 7},{['lost', 'won'][day % 2]}" for day in range(200)]
    (tmp_path / "games.csv").write_text("\n".join(["day,x,result", *rows]))
    assert cli("import", "games.csv", "--name", "games", "--target", "result", "--time", "day").code == 0
    assert cli("train", "--dataset", "games", "--model", "constant").code == 0
    (run,), _ = load_runs(tmp_path / "results")
    assert (class_names(run, 2), is_split_by_time(run)) == (["lost", "won"], True)
    shutil.rmtree(run.folder / MODEL)
    assert class_names(run, 2) == ["0", "1"]
