"""Text comes back as it was written, or the user hears of it."""

import pytest

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.data.read.input_file import WantedNames
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.table_reader import read_table

WESTERN = [
    "Zürich",
    "Größe",
    "à",
    "élève",
    "ação",
    "5 €",
    "£5",
    "n°1",
    "µg/m³",
    "“so”",
    "€€€€",
    "ääni",
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
SHAPES = {
    "short": lambda word: ["city", word],
    "long": lambda word: ["city", *[word] * 3000],
    "late": lambda word: ["city", *["plain" * 200] * 300, word],
    "in the header": lambda word: [f"the {word}", "plain"],
}


class Warnings(Progress):
    text = ""

    def warn(self, message):
        self.text += message


@pytest.fixture
def read(tmp_path):
    """The first column with its name, the encoding found and the warnings."""

    def run(content, encoding=None):
        (tmp_path / "t").write_bytes(content)
        warnings = Warnings()
        table = read_table(
            tmp_path / "t", ReadOptions(encoding=encoding), WantedNames(["target"]), warnings
        )
        cells = [cell for batch in table.batches() for cell in batch.columns[0].to_pylist()]
        return [table.names[0], *cells], table.encoding, warnings.text

    return run


def table(cells, end="\n"):
    return "".join(f"{cell},{number or 'target'}{end}" for number, cell in enumerate(cells))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_western_text_needs_no_flag(read, encoding, shape):
    for word, end in zip(WESTERN, ["\n", "\r\n", "\r"] * 4, strict=True):
        cells = SHAPES[shape](word)
        found, name, warnings = read(table(cells, end).encode(encoding))
        assert (found, name) == (cells, encoding.removesuffix("-sig"))
        assert ("was read as cp1252" in warnings) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", [*UNICODE, "marked utf-16-be"])
@pytest.mark.parametrize("word", ["😊", "😍😊😀", "a😊", "上不一", "ਪੰਜਾਬ"])
def test_a_character_may_hold_the_byte_of_a_line_break(read, encoding, word):
    mark = "\ufeff" if encoding.startswith("marked") else ""
    for cells in (["city", word], ["towns", word, word], [f"the {word}", word], [word, "plain"]):
        content = (mark + table(cells)).encode(encoding.split()[-1])
        if encoding in ("utf-16-le", "utf-16-be") and cells == ["the 上不一", "上不一"]:
            with pytest.raises(InputError, match="--encoding"):  # too short to tell, unmarked
                read(content)
            assert read(content, encoding)[0] == cells
        else:
            assert read(content)[0] == cells


@pytest.mark.parametrize(
    "word", ["Ж", "→", "Łódź", "Москва", "北京", "😀", "±±±±", "$$$", "{}", "a" + "\u200b" * 20]
)
def test_valid_utf8_is_never_taken_for_another_encoding(read, word):
    for shape in SHAPES.values():
        assert read(table(shape(word)).encode()) == (shape(word), "utf-8", "")


def test_an_accent_past_the_judged_start_is_read_as_utf8_or_refused_with_the_cure(read):
    cells = ["city", *["w" * 2**20] * 9, "café"]
    assert read(table(cells).encode())[:2] == (cells, "utf-8")
    with pytest.raises(InputError, match=r"line 11 is not UTF-8.*--encoding cp1252"):
        read(table(cells).encode("cp1252"))
    assert read(table(cells).encode("cp1252"), "cp1252")[0] == cells


@pytest.mark.parametrize(
    ("encoding", "word", "shown"),
    [("cp1250", "Wrocław", "Wroc³aw"), ("cp1251", "Москва", "Ìîñêâà"), ("gbk", "上海", "ÉÏº£")],
)
def test_what_passes_for_cp1252_shows_a_word_to_check(read, encoding, word, shown):
    content = table(["city", word]).encode(encoding)
    warnings = read(content)[2]
    assert f"If '{shown}' is misspelt" in warnings and "--encoding" in warnings
    assert read(content, encoding)[0] == ["city", word]


@pytest.mark.parametrize(
    ("encoding", "fault"), [("utf-8", b"\xe9"), ("utf-16", b"\0\xdc"), ("cp1252", b"\x81")]
)
@pytest.mark.parametrize("n_rows", [3, 40_000])
@pytest.mark.parametrize("after", [b"", b"abcd"])
def test_a_later_line_in_another_encoding_is_named(read, encoding, fault, n_rows, after):
    content = table(["city", *["café"] * n_rows]).encode(encoding) + fault + after
    with pytest.raises(InputError, match=f"line {n_rows + 2:,} is not {encoding.upper()} text"):
        read(content, encoding)
