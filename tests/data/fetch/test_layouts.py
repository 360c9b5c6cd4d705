"""Archives and text: every packing gives the same rows, and every fault its file and line."""

import bz2
import io
import tarfile
import threading
import zipfile

import pyarrow as pa
import pytest

from qfbench.data.read import input_file
from qfbench.data.read.unpack import BadFile, Member, Stream, Unpacker
from qfbench.data.store.spool import read_ahead
from tests.data.fixtures import toy_text
from tests.data.publishers import gz, tarred, xz, zipped

TEXT = toy_text()
ROWS = TEXT.splitlines(keepends=True)


class Unseekable(io.BytesIO):
    def seek(self, *arguments):
        raise OSError


def zipped_on_the_fly(text, zip64=False):
    """Sizes follow the data, as in a zip that a web server makes while it sends it."""
    packed = Unseekable()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("README", "toy.csv"):
            with archive.open(name, "w", force_zip64=zip64) as file:
                file.write(text if name == "toy.csv" else b"")
    return packed.getvalue()


PACKINGS = {
    "gz": gz,
    "gz in two members": lambda text: gz(text[:999]) + gz(text[999:]) + bytes(9),
    "bz2": bz2.compress,
    "xz": xz,
    "zstd": lambda text: pa.compress(text, "zstd", asbytes=True),
    "zip with bzip2": lambda text: zipped({"toy.csv": text}, zipfile.ZIP_BZIP2),
    "zip": lambda text: zipped({"__MACOSX/._toy.csv": b"\0", "d/toy.csv": text}),
    "zip on the fly": zipped_on_the_fly,
    "zip64 on the fly": lambda text: zipped_on_the_fly(text, zip64=True),
    "gz in a stored zip": lambda text: zipped({"toy.csv.gz": gz(text)}, zipfile.ZIP_STORED),
    "tar": lambda text: tarred({"./README": b"<html>", "./toy.csv": text}),
    "tgz": lambda text: gz(tarred({"toy.csv": text})),
    "zip in a tgz": lambda text: gz(tarred({"a b/in.zip": zipped({"toy.csv": text})})),
}


@pytest.fixture
def take(cli, world, tmp_path):
    """Download the toy card from these bytes: as a local file, or with `remote` from a URL."""

    def run(content, *options, remote=False, source=None, **changes):
        url = world.server.serve("toy.csv", content)
        (tmp_path / "toy.csv").write_bytes(content)
        world.toy_card(url, source={"parts": {"all": "toy.csv"}} | (source or {}), **changes)
        return cli("download", "toy", *(() if remote else ("--from", "toy.csv")), *options)

    return run


@pytest.mark.parametrize("packing", PACKINGS)
def test_each_packing_gives_the_rows_whole_or_as_a_sample(take, world, packing):
    packed = PACKINGS[packing](TEXT)
    assert take(packed).code == 0
    world.assert_holds_toy()
    assert take(packed, "--rows", 9999, remote=True).code == 0
    world.assert_holds_toy(name="toy-sample")
    assert len(world.server.requests) == 1


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("size", [1, 7])
def test_chunks_may_end_anywhere(packing, size):
    packed = PACKINGS[packing](TEXT[:2000])
    stream = Stream(packed[at : at + size] for at in range(0, len(packed), size))
    members = Unpacker(lambda name: "toy" in name).members(Member(("toy",), "toy", stream))
    assert [member.stream.read() for member in members] == [TEXT[:2000]]


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_cut_archive_is_an_error_also_for_a_sample(take, world, packing):
    packed = PACKINGS[packing](TEXT)
    cut = packed[: len(packed) * 2 // 3]
    world.assert_failed(take(cut), "toy.csv", "cut short", "Get the file again", code=2)
    world.assert_failed(take(cut, "--rows", 3999, remote=True), "cut short", name="toy-sample")


@pytest.mark.parametrize("packing", ["gz", "xz", "zip", "tgz", "zip on the fly"])
def test_a_cut_after_the_last_row_is_an_error_too(take, world, packing):
    cut = PACKINGS[packing](TEXT)[:-4]
    world.assert_failed(take(cut), "cut short", code=2)
    world.assert_failed(take(cut, "--rows", 4001, remote=True), "cut short", name="toy-sample")


def test_faults_after_a_samples_last_row_do_not_matter(take, world):
    assert take(gz(b"".join(ROWS[:50]) + b"1,2\n" + TEXT)[:9000], "--rows", 50).code == 0
    world.assert_holds_toy(name="toy-sample", n_rows=50)


@pytest.mark.parametrize("packing", ["gz", "bz2", "xz", "zip", "tgz", "zip in a tgz"])
def test_a_flipped_bit_never_gives_rows(take, world, packing):
    packed = bytearray(PACKINGS[packing](TEXT))
    packed[len(packed) // 2] ^= 4
    world.assert_failed(take(bytes(packed)), "toy.csv", code=2)


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace(b"\n", b"\r\n")[:-2],
        b"\xef\xbb\xbf" + TEXT,
        b"\n" + TEXT.replace(b"\n", b"\n\r\n"),
    ],
    ids=["CRLF and no last line end", "byte order mark", "empty lines"],
)
def test_line_ends_and_marks_change_nothing(take, world, text):
    assert take(text).code == take(text, "--rows", 77).code == 0
    world.assert_holds_toy()
    world.assert_holds_toy(name="toy-sample", n_rows=77)


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        (b"1,2,3\n", "it should have 4 columns, and has 3"),
        (b"1,2,3,4,5\n", "it should have 4 columns, and has 5"),
        (b"1,2,x,4\n", "'x' in column 3 is not a number"),
        (b"7,2,3,4\n", "the target 7 is not one of 0, 1"),
        (b",2,3,4\n", "the target is missing"),
    ],
)
def test_a_bad_line_is_named(take, world, monkeypatch, line, phrase):
    monkeypatch.setattr("qfbench.data.fetch.layouts._FEWEST_DELIMITED_BYTES", 1)
    monkeypatch.setattr("qfbench.data.read.unpack._CHUNK_BYTES", 5000)
    text = b"".join([b"\n", *ROWS[:2998], line, *ROWS[2999:3500], line])
    outcome = take(gz(tarred({"d/toy.csv": text})))
    world.assert_failed(outcome, f"toy.csv > d/toy.csv, line 3,000: {phrase}", "Correct", code=2)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"".join(ROWS[1:]), "has 3,999 rows, not the card's 4,000"),
        (TEXT + ROWS[0], "has more rows than the card's 4,000"),
        (b"", "has no rows"),
        (b"\n\n", "has no rows"),
        (b"<html><body>", "is a web page"),
        (TEXT.decode().encode("utf-16"), "neither UTF-8 text nor"),
        (gz(TEXT) + b"junk after the end", "is damaged"),
        (xz(TEXT) + b"junk after the end", "is damaged"),
        (zipped({"a.csv": TEXT, "b.csv": TEXT}), "found no toy.csv"),
    ],
    ids=range(9),
)
def test_a_wrong_file_says_what_is_wrong(take, world, content, phrase):
    world.assert_failed(take(content), "toy.csv", phrase, code=2)


def test_a_stream_without_end_or_line_ends_is_stopped(take, world, monkeypatch):
    padded = gz(tarred({"padding": bytes(2_000_000), "toy.csv": TEXT}))
    world.assert_failed(take(padded, max_bytes=500_000), "runs past 500,000 bytes", code=2)
    monkeypatch.setattr(input_file, "MOST_LINE_BYTES", 1 << 20)
    world.assert_failed(
        take(gz(b"1" * 3_000_000)), "line 1 is longer than the limit of 1 MB", code=2
    )
    nested = TEXT
    for _ in range(10):
        nested = gz(nested)
    world.assert_failed(take(nested), "layers deep", code=2)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_members_name_decides_nothing(take, world, tmp_path, kind):
    members = {f"{tmp_path}/absolute.zip": b"x", "../../up.zip": b"x", "../toy.csv": TEXT}
    packed = io.BytesIO(tarred(members))
    with tarfile.open(fileobj=packed, mode="a") as archive:
        link = tarfile.TarInfo("link/toy.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
    assert take(packed.getvalue() if kind == "tar" else zipped(members), remote=True).code == 0
    world.assert_holds_toy()
    written = {path.name for path in tmp_path.rglob("*") if not path.name.endswith(".lock")}
    stored = {"train.parquet", "valid.parquet", "test.parquet", "manifest.json"}
    assert written == {"toy.csv", "datasets", "toy.yaml", "raw", "prepared", "toy", *stored}


def test_a_users_card_may_have_names_text_and_missing_values(take, world):
    rows = b'ham,"a,b",,x\nspam,NA,2,y\neggs,,3,z\n'
    card = {"features": ["size", "word"], "categorical": ["word"], "target": "kind"}
    card |= {"task": "multiclass", "classes": ["ham", "spam", "eggs"]}
    card["split"] = {"train": 6, "valid": 3, "test": 3, "test_is_last": True}
    assert take(b"kind,word,size,other\n" + rows * 4, source={"header": "names"}, **card).code == 0
    test = world.frames("toy")["test"].fillna({"size": -1, "word": "missing"})
    assert test.to_numpy().tolist() == [[-1, "a,b", 0], [2, "NA", 1], [3, "missing", 2]]
    outcome = take(b"kind,word,Size\n", source={"header": "names"}, **card)
    assert outcome.code == 2 and "no column 'size'. Did you mean 'Size'?" in outcome.err
    outcome = take(b"kind\tword\tsize\n", source={"header": "names"}, **card)
    assert outcome.code == 2 and "no header with the card's separator" in outcome.err


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        (b"1 qid:1 1:1 2", "'2' is not index:value"),
        (b"1 qid:1 0:1", "feature 0 is outside 1..3"),
        (b"1 1:1", "qid is missing"),
    ],
)
def test_a_bad_libsvm_line_is_named(take, world, line, phrase):
    text = b"# made by hand\n" + b"1 qid:1 1:1\n" * 9 + line
    outcome = take(text, source={"format": "libsvm"}, group="qid", as_published=True)
    world.assert_failed(outcome, f"line 11: {phrase}", code=2)


def test_reading_ahead_keeps_order_and_errors_and_ends_its_thread():
    def failing():
        yield from range(9)
        raise BadFile("cut")

    seen = []
    with pytest.raises(BadFile):
        seen.extend(read_ahead(failing()))
    assert seen == list(range(9))
    endless = read_ahead(iter(int, 1))
    next(endless)
    endless.close()
    assert not any(thread.name.startswith("read-ahead") for thread in threading.enumerate())


def test_a_short_line_among_full_ones_is_ragged_but_a_sparse_file_is_not(take, world):
    full, short = b"1 1:1 2:0 3:1\n", b"0 1:1 2:0\n"
    source = {"format": "libsvm", "dense": True}
    outcome = take(full * 5 + short + full, "--rows", 9, source=source)
    phrase = "line 6: it should have 3 features, and has 2"
    world.assert_failed(outcome, phrase, code=2, name="toy-sample")
    assert take(short + full * 5 + short, "--rows", 9, source=source).code == 0
