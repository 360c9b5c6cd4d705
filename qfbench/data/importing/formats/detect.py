"""Telling a file's format from its content, and handing it to that format's reader."""

from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.data.importing.formats import arff, columnar, libsvm
from qfbench.data.importing.formats.delimited import read_delimited
from qfbench.data.importing.formats.raw import RawTable, Remarks, WantedNames
from qfbench.data.importing.formats.text import text_file
from qfbench.data.importing.formats.unpacking import unpacked
from qfbench.data.importing.options import ReadOptions

_HEAD_BYTES = 2**16
_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (xls), or a workbook with a password",
    b"%PDF": "a PDF file",
    b"SQLite format 3": "an SQLite database",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"FEA1": "a Feather file of version 1",
    b"7z\xbc\xaf": "a 7z archive",
    b"version https://git-lfs": "a Git LFS pointer, not the file that it points to",
    b'{"': "JSON",
    b"[{": "JSON",
    b"[\n": "JSON",
    b"[\r\n": "JSON",
    b"{\r\n": "JSON",
    b"{\n": "JSON",
    b"<!doctype": "a web page",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
}


def read_table(
    path: Path, options: ReadOptions, expected: WantedNames, remarks: Remarks
) -> RawTable:
    head = _head(path)
    for mark, kind in _OTHER_KINDS.items():
        if head.startswith(mark):
            raise InputError(f"{path} is {kind}. Save the table as CSV, Parquet or xlsx.")
    if head.startswith((columnar.PARQUET + b"\x15", columnar.FEATHER, columnar.ARROW_STREAM)):
        _warn_of_idle_flags(path, options, remarks, "separator", "encoding", "header_line", "sheet")
        return columnar.read_columnar(path, head)
    if head.startswith(b"PK\x03\x04"):
        from qfbench.data.importing.formats.workbook import read_workbook  # a slow import

        _warn_of_idle_flags(path, options, remarks, "separator", "encoding")
        return read_workbook(path, options, expected, remarks)
    _warn_of_idle_flags(path, options, remarks, "sheet")
    source = text_file(path, head, options.encoding, remarks)
    beginning = head.decode(source.encoding, "ignore").lstrip("\ufeff").splitlines()
    if options.separator is None and options.header_line is None:
        if arff.is_arff(beginning):
            return arff.read_arff(source)
        if libsvm.is_libsvm(beginning):
            return libsvm.read_libsvm(source, expected, remarks)
    return read_delimited(source, options, expected, remarks)


def _head(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"there is no file {path}. Check the path.")
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device, and must be read twice"
        raise InputError(f"{path} is {kind}. Name a file that holds the table.")
    with unpacked(path) as stream:
        return stream.read(_HEAD_BYTES)


def _warn_of_idle_flags(path: Path, options: ReadOptions, remarks: Remarks, *names: str) -> None:
    """No error: the flag may be meant for another of the command's files."""
    for name in names:
        if getattr(options, name) is not None:
            flag = "--" + name.replace("_", "-")
            remarks.warn(f"{flag} does not apply to the format of {path}, and was not used there")
