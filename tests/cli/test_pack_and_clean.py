"""`qfbench pack` and `qfbench clean`."""

import json
import shutil
import sys
from zipfile import ZipFile

import pytest
import typer

from qfbench.core.files import write_files
from qfbench.core.wording import without_folders
from qfbench.report.selection import class_names
from qfbench.runs.process.workspace import Workspace, try_lock
from qfbench.serving.lookup import find_run
from tests.made_up_runs import add_run
from tests.project import wait_for

MODEL = {
    "saved.json": b"{}",
    "manifest.json": b"{}",
    "state/trees": b"x" * 50_000,
    "code/m.py": b"",
}


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


def add_whole_run(results, *names, **fields):
    run = add_run(results, *names, **fields)
    write_files(run.folder, {"log.txt": b"/home/me", "config.yaml": b"", "source/m.py": b""})
    write_files(run.folder / "model", MODEL)
    return run


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "lock" not in str(path))
    return {path.relative_to(folder).as_posix() for path in paths}


@pytest.mark.slow
def test_an_unpacked_archive_gives_the_same_tables_without_models_or_logs(cli, results, tmp_path):
    for seed in 0, 1:
        run = add_whole_run(results, "t", "a", seed, test=1.0 + seed)
        add_whole_run(results, "t", "b", seed, test=3.0)
    add_run(results, "t", "c", status="failed", message="no file '/home/J Doe/acme/a.npy'")
    manifest = {"format": 3, "columns": {"classes": ["no", "yes"]}, "download": "/home/acme"}
    (run.folder / "model" / "manifest.json").write_text(json.dumps(manifest))
    add_whole_run(results, "private", "a")
    assert cli("pack", "-o", "out/our paper.zip", "--dataset", "t").code == 0
    shutil.unpack_archive("out/our paper.zip", "theirs")
    theirs = tmp_path / "theirs" / "our paper"
    ours = cli("compare", "--format=json", "--dataset=t")
    assert cli("compare", "--format=json", "--results-dir", theirs) == ours
    assert f"--results-dir {theirs}" in cli("compare", "--results-dir", theirs.parent).err
    assert (theirs / ".gitattributes").read_text() == "* -text\n"
    assert cli("report", "-o", "again.html", "--results-dir", theirs).code == 0
    for name in files_in(theirs):
        assert not any(word in (theirs / name).read_bytes() for word in (b"private", b"/home"))
    assert "no file &#39;a.npy" in (theirs / "report.html").read_text()
    assert class_names(find_run(theirs, run.record.id), 2) == ["no", "yes"]
    assert (theirs / "versions.txt").read_text().startswith("# qfbench ")
    assert len(list(theirs.glob("runs/*/record.json"))) == 5
    left_out = {"log.txt", "model/saved.json", "model/state/trees"}
    assert files_in(theirs / "runs" / run.record.id) == files_in(run.folder) - left_out

    outcome = cli("export", "t/a", "-o", "m.onnx", "--results-dir", theirs)
    assert (outcome.code, "left out of an archive" in outcome.err) == (2, True)


@pytest.mark.slow
def test_packed_models_load(cli, project):
    assert cli("train", "--dataset=toy", "--model=lightgbm", "--set=n_estimators=3").code == 0
    assert cli("refit", "toy/best").code == 0
    for name, flags, n_runs in ("lean", [], 1), ("whole", ["--models"], 2):
        assert cli("pack", "-o", f"{name}.zip", *flags).code == 0
        with ZipFile(f"{name}.zip") as archive:
            assert sum(x.endswith("record.json") for x in archive.namelist()) == n_runs
            texts = (archive.read(x) for x in archive.namelist())
            assert not any(bytes(project.folder) in text for text in texts)
            archive.extractall()
    assert cli("export", "toy/best-refit", "-o", "m.onnx", "--results-dir=whole").code == 0

    assert cli("clean", "--models", "--yes").code == 0
    assert cli("export", "toy/best-refit", "-o", "m.onnx").code == 0
    assert cli("export", "toy/lightgbm", "-o", "m.onnx").code == 2
    export = "export", "toy/lightgbm", "-o", "m.onnx", "--results-dir=lean"
    assert cli(*cli(*export).err.split("`")[1].split()[1:]).code == 0
    assert cli(*export).code == 0


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("cannot open /home/me/x.npy, or /srv/y", "cannot open x.npy, or y"),
        (r"File 'C:\\Users\\J Doe\\net.py', line 3", "File 'net.py', line 3"),
        ("1 / 0 in a/b/c, see https://host/a/b", "1 / 0 in a/b/c, see https://host/a/b"),
    ],
)
def test_a_message_loses_its_folders_and_nothing_else(message, shown):
    assert without_folders(message) == shown


@pytest.mark.parametrize(("name", "message"), [("a.tar", ".zip"), ("a.zip", "nothing to pack")])
def test_a_pack_that_cannot_be_made_writes_nothing(cli, tmp_path, name, message):
    outcome = cli("pack", "-o", name)
    assert (outcome.code, message in outcome.err, files_in(tmp_path)) == (2, True, set())


def test_clean_lists_and_deletes_only_when_told(cli, results, monkeypatch):
    doomed = [add_whole_run(results, "t", "a", seed) for seed in (0, 1)]
    other = add_whole_run(results, "t", "b")
    before = files_in(results)
    outcome = cli("clean", "t/a")
    assert all(run.record.id in outcome.out for run in doomed)
    assert "kB" in outcome.out
    assert "Nothing was deleted" in outcome.err
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: False)
    assert (cli("clean", "t/a").code, files_in(results)) == (0, before)
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: True)
    assert cli("clean", "t/a").code == 0
    assert files_in(results) == {name for name in before if other.record.id in name}


def test_clean_takes_no_other_folder_and_no_empty_wish(cli, results, tmp_path):
    add_run(results, "t", "a")
    elsewhere = add_run(tmp_path / "elsewhere", "t", "a").folder
    before = files_in(tmp_path)
    for words in [], [elsewhere], [".."], ["t/unknown"], [""], ["", "--models"]:
        assert cli("clean", *words, "--yes").code == 2
    assert files_in(tmp_path) == before


def test_a_damaged_run_goes_by_its_id(cli, results):
    folder = add_run(results, "t", "a").folder
    (folder / "record.json").write_text("{")
    assert (cli("clean", folder.name, "--yes").code, folder.exists()) == (0, False)


def test_deleting_models_changes_no_table_and_keeps_the_source(cli, results):
    first, second = (add_whole_run(results, "t", label) for label in "ab")
    tables, before = cli("compare", "--format=json"), files_in(first.folder)
    assert cli("clean", "t/a", "--models", "--yes").code == 0
    assert files_in(first.folder) == before - {"model/saved.json", "model/state/trees"}
    assert files_in(second.folder) == before
    assert first.record.id not in cli("clean", "--models", "--yes").out
    assert files_in(second.folder) == files_in(first.folder)
    assert cli("compare", "--format=json") == tables


def test_unfinished_finds_all_abandoned_work_and_spares_scores(cli, results, tmp_path):
    scored = add_whole_run(results, "t", "a")
    unmoved = add_run(tmp_path / "killed", "t", "unmoved").folder
    shutil.move(unmoved, Workspace(results / "runs", unmoved.name).output)
    too_large = add_run(results, "t", "huge", status="out_of_memory")
    write_files(tmp_path, {"datasets/raw/kept/whole.gz": b""})
    kept = files_in(tmp_path)
    failed = add_run(results, "t", "b", status="interrupted")
    abandoned = [
        f"results/runs/.work/{failed.record.id}/checkpoints/c",
        f"results/runs/.work/{scored.record.id}/log.txt",
        f"results/runs/.work/{too_large.record.id}/checkpoints/c",
        "results/runs/.work/killed/checkpoints/c",
        "results/tuning/trials/.work/killed/checkpoints/c",
        "results/runs/.locks/.half.deleting/trees",
        "datasets/raw/cut/.partial",
        "datasets/prepared/.higgs.partial/train.parquet",
    ]
    write_files(tmp_path, dict.fromkeys(abandoned, b"x"))
    assert cli("clean", "--unfinished", "--yes").code == 0
    assert files_in(tmp_path) == kept
    assert not any((tmp_path / name).exists() for name in abandoned)


def test_names_narrow_what_is_unfinished(cli, results):
    add_whole_run(results, "t", "a", 0)
    add_run(results, "u", "b", status="failed")
    kept = files_in(results)
    add_run(results, "t", "a", 1, status="failed")
    assert (cli("clean", "t/a", "--unfinished", "--yes").code, files_in(results)) == (0, kept)


def test_a_linked_run_loses_only_its_link(cli, results, tmp_path):
    folder = add_whole_run(tmp_path / "elsewhere", "t", "a").folder
    before, link = files_in(folder), results / "runs" / folder.name
    link.parent.mkdir(parents=True)
    link.symlink_to(folder)
    assert "nothing to delete" in cli("clean", "--models", "--yes").err
    assert "Deleted 0 bytes" in cli("clean", "t/a", "--yes").err
    assert (link.exists(), files_in(folder)) == (False, before)


def test_work_that_is_locked_or_has_changed_during_the_question_stays(
    cli, results, tmp_path, monkeypatch
):
    def finish_meanwhile(*_, **__):
        shutil.rmtree(failed.folder)
        add_whole_run(results, "t", "b")
        return True

    failed = add_run(results, "t", "b", status="interrupted")
    write_files(tmp_path, {"datasets/prepared/.higgs.partial/rows": b""})
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(typer, "confirm", finish_meanwhile)
    with try_lock(tmp_path / "datasets/prepared/.higgs.lock"):
        outcome = cli("clean", "--unfinished")
    assert "at work on them: 1" in outcome.err
    assert "meanwhile: 1" in outcome.err
    assert (failed.folder / "model" / "saved.json").exists()
    assert (tmp_path / "datasets/prepared/.higgs.partial/rows").exists()


@pytest.mark.slow
def test_a_live_command_keeps_its_running_and_its_queued_runs(cli, project):
    project.configure({"steps": 10**6, "pause": 0.1}, seeds=[0, 1])
    process = project.start()
    wait_for(lambda: "training" in cli("status").out)
    (running,) = project.results.glob("runs/.work/*")
    listing = cli("train", "--config", "c.yaml", "--dry-run").out.split()
    (queued,) = {word for word in listing if len(word) == 12 and word.isalnum()} - {running.name}
    write_files(running.with_name(queued), {"checkpoints/c": b""})
    assert "at work on them: 2" in cli("clean", "--unfinished", "--yes").err
    assert len(list(project.results.glob("runs/.work/*"))) == 2
    process.kill()
    process.wait()
    assert cli("clean", "--unfinished", "--yes").code == 0
    assert not list(project.results.glob("runs/.work/*"))
