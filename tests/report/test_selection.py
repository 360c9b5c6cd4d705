import shutil

from qfbench.core.record import MODEL
from qfbench.report.selection import class_names, lacks_times, load_runs


def test_a_real_run_split_by_time_tells_its_classes_and_has_its_times(cli, tmp_path):
    rows = [f"{day},{day % 7},{['lost', 'won'][day % 2]}" for day in range(200)]
    (tmp_path / "games.csv").write_text("\n".join(["day,x,result", *rows]))
    flags = ["--name", "games", "--target", "result", "--time", "day"]
    assert cli("import", "games.csv", *flags).code == 0
    assert cli("train", "--dataset", "games", "--model", "constant").code == 0
    (run,), _ = load_runs(tmp_path / "results")
    assert (class_names(run, 2), lacks_times(run)) == (["lost", "won"], False)
    shutil.rmtree(run.folder / MODEL)
    assert class_names(run, 2) == ["0", "1"]
