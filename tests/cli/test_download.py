import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from qfbench.data.catalog import known_names, list_datasets, prepare_command
from qfbench.data.fetch.cards import card_paths, read_card
from qfbench.data.store.manifest import prepared_names
from tests.data.fixtures import toy_text, world  # noqa: F401
from tests.data.publishers import gz, publish, publish_all, write_card
from tests.data.server import Reply

# ruff: noqa: F811

TEXT = toy_text()
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def url(world):
    address = world.server.serve("toy.csv", TEXT)
    world.toy_card(address)
    return address


def start(*arguments, prelude=""):
    script = f"{prelude}\nfrom qfbench.cli.main import run\nrun()"
    command = [sys.executable, "-c", script, "download", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_bare_download_without_a_token_prepares_the_rest(cli, world):
    publish_all(world.server, world.data_dir)
    outcome = cli("download")
    assert outcome.code == 1
    assert prepared_names(world.data_dir) == sorted(set(card_paths()) - {"yahoo", "click-kdd"})
    assert ["yahoo", "failed"] in [line.split() for line in outcome.out.splitlines()]
    last = outcome.err.splitlines()[-1]
    assert last.startswith("error: yahoo needs your consent") and "HF_TOKEN" in last
    fetched = [request.name for request in world.server.requests]
    assert len(fetched) == len(set(fetched)) and world.raw_files() == []
    assert cli("download").out.count("already prepared") == 6
    assert len(world.server.requests) == len(fetched)


def test_the_two_years_share_a_download_across_calls(cli, world):
    years = [read_card(card_paths()[name]) for name in ("year", "year-official")]
    assert years[0].sources == years[1].sources
    for name in ("year", "year-official"):
        publish(world.server, world.data_dir, name)
    assert "for year-official" in cli("download", "year").err
    assert cli("download", "year-official").code == 0
    assert len(world.server.requests) == 1 and world.raw_files() == []


def test_a_kept_archive_serves_later_calls(cli, world, url):
    assert cli("download", "toy", "--keep-raw").code == 0
    shutil.rmtree(world.data_dir / "prepared")
    assert cli("download", "toy", "--rows", 50).code == 0
    assert world.raw_files() == ["toy.csv"]
    assert cli("download", "toy").code == 0
    assert len(world.server.requests) == 1 and world.raw_files() == []


def test_a_sample_is_made_again_for_another_n_or_source_only(cli, world, url, tmp_path):
    def is_made(*options):
        outcome = cli("download", "toy", *options)
        assert outcome.code == 0, outcome.err
        return "already prepared" not in outcome.out

    (tmp_path / "mine.csv").write_bytes(toy_text(seed=1))
    assert [is_made("--rows", n) for n in (100, 100, 200)] == [True, False, True]
    assert [is_made("--rows", 200, "--from", "mine.csv") for _ in "12"] == [True, False]
    world.assert_holds_toy(seed=1, name="toy-sample", n_rows=200)
    (tmp_path / "mine.csv").write_bytes(toy_text(seed=2) + b"\n")
    assert is_made("--rows", 200, "--from", "mine.csv") and is_made("--rows", 200)
    world.assert_holds_toy(name="toy-sample", n_rows=200)
    assert prepared_names(world.data_dir) == ["toy-sample"]


def test_a_changed_split_or_damage_prepares_again_and_a_new_mirror_does_not(cli, world, url):
    cli("download", "toy")
    world.toy_card(url + "?mirror", url, title="Toy")
    assert "already prepared" in cli("download", "toy").out
    first = world.manifest("toy").fingerprint
    (world.data_dir / "prepared/toy/test.parquet").write_bytes(b"")
    assert "damaged" in cli("download", "toy").err
    assert world.manifest("toy").fingerprint == first
    world.toy_card(url, split={"train": 3000, "valid": 600, "test": 400, "seed": 1})
    cli("download", "toy")
    assert world.manifest("toy").fingerprint != first


def test_from_replaces_the_sources_and_a_failure_harms_nothing(cli, world, url, tmp_path):
    cli("download", "toy")
    (tmp_path / "short.csv").write_bytes(toy_text(n_rows=10))
    assert cli("download", "toy", "--from", "short.csv").code == 2
    assert cli("download", "toy", "--from", url + ".gone").code == 1
    assert [request.name for request in world.server.requests] == ["toy.csv", "toy.csv.gone"]
    world.assert_holds_toy()


def test_an_imported_table_is_not_overwritten(cli, world, tmp_path):
    (tmp_path / "mine.csv").write_bytes(b"y,a,b,c\n" + TEXT)
    assert cli("import", "mine.csv", "--name", "toy", "--target", "y").code == 0
    fingerprint = world.manifest("toy").fingerprint
    world.toy_card(world.server.serve("toy.csv", TEXT))
    outcome = cli("download", "toy")
    assert outcome.code == 2 and "that you imported" in outcome.err
    assert world.manifest("toy").fingerprint == fingerprint


def test_a_card_may_name_a_file_beside_it(cli, world):
    world.toy_card("rows.csv")
    world.assert_failed(cli("download", "toy"), "there is no file", "rows.csv")
    (world.data_dir / "rows.csv").write_bytes(TEXT)
    assert cli("download", "toy").code == 0
    world.assert_holds_toy()


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["toy", "tyo"], "Did you mean 'toy'?"),
        (["../toy"], "cannot be the name"),
        (["toy-sample"], "download toy --rows N"),
        (["toy", "--from", "nowhere"], "no file or folder 'nowhere'"),
        (["--from", "."], "say which data set"),
        (["toy", "--check", "--rows", 5], "--check fetches nothing"),
        (["toy", "--timeout", 0], "--timeout takes seconds"),
    ],
)
def test_bad_usage_is_refused_before_any_request(cli, world, url, arguments, phrase):
    world.assert_failed(cli("download", *arguments), phrase, code=2)
    assert not world.server.requests


def test_the_smallest_sample_has_a_row_in_each_split(cli, world, url):
    world.assert_failed(cli("download", "toy", "--rows", 2), "too few", code=2, name="toy-sample")
    outcome = cli("download", "toy", "--rows", 3)
    assert outcome.code == 0 and "train has only one class" in outcome.err
    assert [len(frame) for frame in world.frames("toy-sample").values()] == [1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"clases": [0, 1]}, "Did you mean 'classes'?"),
        ({"classes": [0]}, "2 for binary"),
        ({"categorical": ["x"]}, "must be in `features`"),
        ({"features": 0}, "greater than 0"),
        ({"features": ["a", "a"]}, "different names"),
        ({"source": {"parts": {"train": "a"}}}, "`parts` must name"),
        ({"split": {"train": 1, "valid": 1, "test": 1, "method": "groups"}}, "needs `group`"),
        ({"format": 2}, "Upgrade"),
    ],
)
def test_a_bad_card_is_explained_and_does_not_break_the_list(cli, world, url, changes, phrase):
    world.toy_card(url, **changes)
    world.assert_failed(cli("download", "toy"), "toy.yaml", phrase, code=2)
    states = {info.name: info.state for info in list_datasets(world.data_dir)}
    assert states["toy"] == "damaged" and states["higgs"] == "not prepared"


def test_the_catalog_knows_cards_samples_and_what_is_prepared(cli, world, url):
    world.toy_card(url, terms="Share alike")
    cli("download", "toy", "--rows", 100)
    infos = {info.name: info for info in list_datasets(world.data_dir)}
    facts = [(i.state, i.rows, i.terms) for i in (infos["toy"], infos["toy-sample"])]
    assert facts == [("not prepared", 4000, "Share alike"), ("prepared", 100, "Share alike")]
    assert {"toy", "higgs-sample"} <= set(known_names(world.data_dir))
    assert prepare_command(world.data_dir, "year-sample").startswith("qfbench download year --rows")


def test_check_probes_each_source_and_fetches_nothing(cli, world):
    serve = world.server.serve
    bad = [
        serve("gone", b"", then=Reply(status=404)),
        serve("page", b"<html>"),
        {"url": serve("short", TEXT), "bytes": 5},
        {"name": "by-hand.zip"},
    ]
    world.toy_card(*bad, serve("no-range", TEXT, then=Reply(ranges=False, stall_after=999)))
    outcome = cli("download", "toy", "--check")
    states = ["failed: HTTP 404", "web page", "not the card's 5", "by hand", " ok "]
    assert outcome.code == 0
    assert all(s in line for s, line in zip(states, outcome.out.splitlines()[2:], strict=True))
    assert {request.headers["Range"] for request in world.server.requests} == {"bytes=0-511"}
    assert [path.name for path in world.data_dir.iterdir()] == ["toy.yaml"]
    world.toy_card(*bad)
    assert cli("download", "toy", "--check").code == 1


def leave_free(monkeypatch, folder, n_bytes):
    """A disk with room for so many bytes in `folder`."""
    usage = shutil.disk_usage(".")

    def disk_usage(_):
        used = sum(path.stat().st_size for path in folder.glob("raw/*/*"))
        return usage._replace(free=n_bytes - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)


@pytest.mark.parametrize(("size", "needed"), [(None, "436.0 kB"), (200_000, "536.0 kB")])
def test_free_disk_is_checked_first(cli, world, url, monkeypatch, size, needed):
    world.toy_card({"url": url, "bytes": size})
    leave_free(monkeypatch, world.data_dir, 400_000)
    world.assert_failed(cli("download", "toy"), f"needs about {needed}", "400.0 kB free", "--rows")
    assert not world.server.requests


def test_epsilon_is_refused_where_only_its_rows_would_fit(cli, world, monkeypatch):
    card = read_card(card_paths()["epsilon"]).model_dump(exclude_defaults=True)
    for file in (file for source in card["sources"] for file in source["files"]):
        file["url"] = world.server.serve(file["url"].rpartition("/")[2], b"")
    write_card(world.data_dir, "epsilon", card)
    leave_free(monkeypatch, world.data_dir, 12 * 10**9)
    world.assert_failed(cli("download", "epsilon"), "needs about 13.0 GB", name="epsilon")
    assert not world.server.requests


@pytest.mark.parametrize("states_length", [True, False])
def test_a_file_beyond_the_estimate_counts_with_the_rows(cli, world, monkeypatch, states_length):
    padded = TEXT.replace(b"\n", b".0000000000000000\n")
    world.toy_card(world.server.serve("toy.csv", padded, then=Reply(length=states_length)))
    leave_free(monkeypatch, world.data_dir, 450_000)
    world.assert_failed(cli("download", "toy"), "needs about")
    assert world.raw_files() == ([] if states_length else ["toy.csv"])
    leave_free(monkeypatch, world.data_dir, 337_000 + len(padded))
    assert cli("download", "toy").code == 0
    assert len(world.server.requests) == 1 + states_length


def test_a_disk_that_fills_at_any_flush_harms_nothing(cli, world, url, monkeypatch):
    cli("download", "toy")
    other = world.server.serve("other.csv", toy_text(seed=1))
    flushes_left = 0

    def fsync(_):
        nonlocal flushes_left
        if (flushes_left := flushes_left - 1) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    for allowed in range(5):  # the transfer's state, three splits, the manifest
        flushes_left = allowed
        shutil.rmtree(world.data_dir / "raw")
        outcome = cli("download", "toy", "--from", other)
        assert outcome.code == 1 and "Free some space" in outcome.err
        assert str(world.data_dir) in outcome.err.splitlines()[-1]
        world.assert_holds_toy()


@posix
@pytest.mark.slow
@pytest.mark.parametrize("stage", ["fetching", "spooling", "storing"])
def test_a_write_that_the_system_refuses_gives_one_message(cli, world, url, tmp_path, stage):
    (tmp_path / "toy.csv").write_bytes(TEXT)
    given = () if stage == "fetching" else ("--from", "toy.csv")
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    if stage == "storing":
        limit = (
            "from qfbench.data.store import writer\nreal = writer._write_file\n"
            f"writer._write_file = lambda *a, **k: ({limit}, real(*a, **k))[1]"
        )
    child = start("toy", *given, prelude=f"import resource\n{limit}")
    last = child.communicate()[1].splitlines()[-1]
    assert child.returncode == 1 and last.startswith(f"error: {world.data_dir}"), last
    assert os.strerror(errno.EFBIG) in last and prepared_names(world.data_dir) == []
    assert cli("download", "toy").code == 0
    world.assert_holds_toy()


KILL = """
import importlib, os, signal
owner, *path = {target!r}.split(":")
owner = importlib.import_module(owner)
owner = getattr(owner, path[0]) if len(path) == 2 else owner
real, calls = getattr(owner, path[-1]), []
def killing(*arguments, **options):
    result = real(*arguments, **options)
    calls.append(1)
    if len(calls) == {call}:
        os.kill(os.getpid(), signal.SIGKILL)
    return result
setattr(owner, path[-1], killing)
"""


@posix
@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "call", "seed_after"),
    [
        ("qfbench.data.fetch.raw_files:write_json", 1, 0),
        ("qfbench.data.fetch.http:Transfer:_check", 2, 0),
        ("qfbench.data.fetch.raw_files:RawFile:_complete", 1, 0),
        ("qfbench.data.fetch.splitter:Splitter:add", 1, 0),
        ("qfbench.data.fetch.splitter:Splitter:finish", 1, 0),
        ("qfbench.data.store.writer:_write_file", 2, 0),
        ("qfbench.data.store.writer:write_json", 1, 0),
        ("pathlib:Path:rename", 1, 0),
        ("pathlib:Path:rename", 2, 1),
    ],
)
def test_a_kill_at_any_stage_leaves_the_old_or_the_new(cli, world, url, target, call, seed_after):
    cli("download", "toy")
    other = world.server.serve("other.csv", toy_text(seed=1))
    child = start("toy", "--from", other, prelude=KILL.format(target=target, call=call))
    child.communicate()
    assert child.returncode == -signal.SIGKILL
    assert prepared_names(world.data_dir) == ["toy"]
    world.assert_holds_toy(seed=seed_after)
    assert cli("download", "toy", "--from", other).code == 0
    world.assert_holds_toy(seed=1)
    assert not list(world.data_dir.glob("prepared/.*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize("second", ["toy", "twin"])
def test_two_downloads_at_once_fetch_once(cli, world, url, second):
    world.toy_card(url, name="twin")
    world.server.fail("toy.csv", Reply(stall_after=1000))
    children = [start("toy", "--timeout", 120)]
    assert world.server.stalled.wait(120)
    children.append(start(second))
    assert any("waiting for another" in line for line in children[1].stderr)
    world.server.resume.set()
    outputs = [child.communicate()[0] for child in children]
    assert [child.returncode for child in children] == [0, 0]
    assert ("already prepared" in outputs[1]) == (second == "toy")
    assert len(world.server.requests) == 1
    world.assert_holds_toy(name=second)


def test_the_card_in_the_manual_works(cli, world):
    manual = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text(encoding="utf-8")
    card = manual.partition("```yaml\n")[2].partition("```")[0]
    local, count = re.subn(r"https://\S+", world.server.serve("rows.csv.gz", gz(TEXT)), card)
    assert count == 1
    world.data_dir.mkdir()
    (world.data_dir / "toy.yaml").write_text(local)
    assert cli("download", "toy").code == 0
    world.assert_holds_toy()
