import json

import pytest
from pydantic import BaseModel

from qfbench.core.errors import DamagedError, NewerFormatError
from qfbench.core.migrations import Format


class Note(BaseModel):
    format: int
    rows: int


NOTE = Format(lambda old: {"rows": old["lines"]})


def read(source, **options):
    return NOTE.read(source, Note, cure="Write it anew.", **options)


@pytest.mark.parametrize("value", [{"format": 1, "lines": 3}, {"format": 2, "rows": 3}])
def test_a_file_and_its_parsed_form_read_as_the_newest_version(tmp_path, value):
    path = tmp_path / "note.json"
    path.write_text(json.dumps(value))
    assert read(path) == read(value) == Note(format=2, rows=3)


def test_a_step_sees_the_context_and_the_result_does_not():
    class OpenNote(Note, extra="allow"):
        pass

    counted = Format(lambda old: old | {"rows": len(old["lines"])})
    note = counted.read({"format": 1}, OpenNote, cure="", lines=["a", "b"])
    assert note.model_dump() == {"format": 2, "rows": 2}


def test_a_newer_format_asks_for_an_upgrade_though_it_does_not_fit_the_model():
    with pytest.raises(NewerFormatError, match=r"the note has format 3.*up to 2\. Upgrade"):
        read({"format": 3, "lines": []}, what="the note")


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (None, "note.json is missing"),
        (b"", "note.json is not valid JSON"),
        (b"\xff\xfe\xfd", "note.json is not valid JSON"),
        pytest.param(b"[" * 100_000, "note.json is not valid JSON", id="deep"),
        (b"[1]", "it has no valid format version"),
        (b'{"rows": 3}', "it has no valid format version"),
        (b'{"format": true, "rows": 3}', "it has no valid format version"),
        (b'{"format": 2}', "rows: Field required"),
        (b'{"format": 1}', "it is not laid out as format 1 is"),
    ],
)
def test_a_damaged_file_gets_its_cause_and_the_cure(tmp_path, content, why):
    path = tmp_path / "note.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(DamagedError) as caught:
        read(path)
    assert str(caught.value) == f"{path} is damaged ({why}). Write it anew."
