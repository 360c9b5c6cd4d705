"""A checksum of each file in a folder, so that no library reads a damaged one."""

from pathlib import Path

from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.errors import damaged
from qfbench.core.files import file_sha256, write_json

CHECKSUMS = "checksums.json"


class _Checksums(BaseModel):
    format: int = migrations.CHECKSUMS.newest
    sha256: dict[str, str]  # by the path within the folder


def write_checksums(folder: Path) -> None:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): file_sha256(path) for path in paths}
    found.pop(CHECKSUMS, None)
    write_json(folder / CHECKSUMS, _Checksums(sha256=found).model_dump())


def verify_checksums(folder: Path, what: str, cure: str) -> None:
    stored = migrations.CHECKSUMS.read(folder / CHECKSUMS, _Checksums, cure=cure, what=what)
    for name, expected in stored.sha256.items():
        if not (folder / name).is_file():
            raise damaged(what, f"{name} is missing", cure)
        if file_sha256(folder / name) != expected:
            raise damaged(what, f"{name} has changed since it was saved", cure)
