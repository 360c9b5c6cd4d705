"""Zips that `zipfile` wrote, read from their start."""

import io
import zipfile

import pytest

from qfbench.data.read.unpack import BadFile, Member, NeedsWholeFile, Stream, Unpacker

TEXT = b"".join(b"%d,2,3\n" % number for number in range(3000))
FLAGS, METHOD = 6, 8  # offsets in a member's header


def zipped(method=zipfile.ZIP_DEFLATED, zip64=False):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name in ("skipped", "größe"):
            with archive.open(name, "w", force_zip64=zip64) as file:
                file.write(TEXT)
    return packed.getvalue()


def patched(packed, offset, value):
    return packed[:offset] + value + packed[offset + len(value) :]


def last_member(packed):
    outer = Member(("t.zip",), "t.zip", Stream([packed]))
    members = Unpacker(lambda name: name != "skipped").members(outer)
    return [(member.name, member.stream.read()) for member in members]


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_member_is_found_past_an_unread_one(method, zip64):
    assert last_member(zipped(method, zip64)) == [("größe", TEXT)]


@pytest.mark.parametrize(
    "packed",
    [
        zipped(zipfile.ZIP_LZMA),
        patched(zipped(), FLAGS, b"\x01"),
        patched(patched(zipped(zipfile.ZIP_STORED), FLAGS, b"\x08"), 14, bytes(12)),
    ],
    ids=["lzma", "password", "stored, with the sizes after the data"],
)
def test_some_zips_need_their_directory(packed):
    with pytest.raises(NeedsWholeFile):
        last_member(packed)


@pytest.mark.parametrize("method", [b"\x08", b"\x09"], ids=["deflate", "deflate64"])
def test_damage_is_an_error_also_in_a_skipped_member(method):
    packed = patched(zipped(), METHOD, method)
    assert last_member(packed) == [("größe", TEXT)]
    for offset in (37, 40, 400):
        with pytest.raises(BadFile, match=r"t\.zip is (damaged|cut short)"):
            last_member(patched(packed, offset, bytes([packed[offset] ^ 0x55])))
