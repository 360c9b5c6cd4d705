"""Telling a file's format from its content, and handing it to that format's reader.

A new format is a module with `recognizes` and `read`, and a line in `_FORMATS`.
"""

from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.importing.formats import arff, columnar, delimited, libsvm, workbook
from qfbench.data.importing.formats.input_file import InputFile
from qfbench.data.importing.formats.raw import RawTable, WantedNames
from qfbench.data.importing.formats.unpacking import innermost
from qfbench.data.importing.options import ReadOptions

_FORMAT_OPTIONS = ("separator", "encoding", "header_line", "sheet")
#: Each format, with those of the options above that it uses. They are tried in this order: binary
#: formats before text, and last the one that takes any text.
_FORMATS = {
    columnar: (),
    workbook: ("header_line", "sheet"),
    arff: ("encoding",),
    libsvm: ("encoding",),
    delimited: ("separator", "encoding", "header_line"),
}
#: Formats that are refused by name, each with the ways in which it may begin.
_REFUSED_FORMATS = {
    "an old Excel file (xls), or a workbook with a password": (b"\xd0\xcf\x11\xe0",),
    "a PDF file": (b"%PDF",),
    "an SQLite database": (b"SQLite format 3",),
    "a NumPy array": (b"\x93NUMPY",),
    "an HDF5 file": (b"\x89HDF",),
    "a Feather file of version 1": (b"FEA1",),
    "a 7z archive": (b"7z\xbc\xaf",),
    "a Git LFS pointer, not the file that it points to": (b"version https://git-lfs",),
    "JSON": (b'{"', b"{\n", b"{\r\n", b"[{", b"[\n", b"[\r\n"),
    "a web page": (b"<!doctype", b"<!DOCTYPE", b"<html"),
    "XML": (b"<?xml",),
}


def read_table(
    path: Path, options: ReadOptions, wanted: WantedNames, progress: Progress
) -> RawTable:
    if not path.exists():
        raise InputError(f"there is no file {path}. Check the path.")
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device, and must be read twice"
        raise InputError(f"{path} is {kind}. Name a file that holds the table.")
    file = InputFile(str(path), innermost(path), options, wanted, progress)
    for kind, marks in _REFUSED_FORMATS.items():
        if file.content.head.startswith(marks):
            raise InputError(f"{path} is {kind}. Save the table as CSV, Parquet or xlsx.")
    reader = next(reader for reader in _FORMATS if reader.recognizes(file))
    for name in _FORMAT_OPTIONS:
        if getattr(options, name) is not None and name not in _FORMATS[reader]:
            # No error: the flag may be meant for another of the command's files.
            flag = "--" + name.replace("_", "-")
            progress.warn(f"{flag} does not apply to the format of {path}, and was not used there")
    return reader.read(file)
