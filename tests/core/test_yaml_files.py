import pytest

from qfbench.core.errors import InputError
from qfbench.core.yaml_files import MOST_BYTES, dump_yaml, parse_yaml, read_yaml


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1E+3", 1000.0),
        ("-.5", -0.5),
        ("0.5e3", 500.0),
        ("'.5e3'", ".5e3"),
        ("010", 10),
        ("0x10", "0x10"),
        ("2024_01", "2024_01"),
        ("1_0.5", "1_0.5"),
        ("=", "="),
        ("{patience: , seeds: [1]}", {"patience": None, "seeds": [1]}),
        ("[&a {x: 1, y: 1}, {<<: *a, x: 2}]", [{"x": 1, "y": 1}, {"x": 2, "y": 1}]),
        ("10_000", 10_000),
        ("no", "no"),
        ("1:30", "1:30"),
        ("2024-01-01", "2024-01-01"),
        ("none", "none"),
        ("~", None),
        ("True", True),
        ("'1e-3'", "1e-3"),
        ("{2024: 1}", {"2024": 1}),
        ("[&a {x: 1}, {<<: *a, y: 2}]", [{"x": 1}, {"x": 1, "y": 2}]),
    ],
)
def test_values_mean_what_they_look_like_and_survive_a_round_trip(text, value):
    for found in (parse_yaml(text, "text"), parse_yaml(dump_yaml(value), "text")):
        assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "c.yaml"
    path.write_bytes(f"label: forêt{newline}seeds:{newline}  - 1".encode(encoding))
    assert read_yaml(path) == {"label": "forêt", "seeds": [1]}


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        (b"<<: {a: 1}\nb: 2\nb: 3", "line 3: the key 'b' appears twice"),
        (b"a: {{name}}", "line 1: a key is a list or a mapping"),
        (b"a:\n\tb: 1", "line 2.*not tabs"),
        ("a: 1\nb:\xa02\nc: 3".encode(), "non-breaking"),
        (b"a: [1", "line 1"),
        ("a: 1\nlabel: é".encode("cp1252"), "line 2 is not UTF-8 text. Save it as UTF-8"),
        (b"a: 1\n---\nb: 2", "single document"),
        (b"a: !!python/object/apply:os.getcwd []", "tags"),
        (b"a: &a [*a]", "aliases"),
        (LAUGHS.encode(), "aliases"),
        (b"[" * 5000, "nesting"),
        (b"#" * (MOST_BYTES + 1), "larger than"),
        (bytes(range(1, 256)), "not (UTF-8 )?text"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_is_refused(tmp_path, content, words):
    path = tmp_path / "c.yaml"
    path.write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_yaml(path)
