"""The files, folders and URLs that a user gives with --from, in place of a card's sources."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from qfbench.core.errors import InputError
from qfbench.data.download.cards import Card, File, is_url
from qfbench.data.download.members import plain_name

_FOLDER_PATTERNS = ("*", "*/*", "*/*/*", "*/*/*/*")


def known_files(folder: Path, card: Card) -> list[Path]:
    """The files in `folder`, or a few levels under it, that have a name from the card."""
    names = [*card.member_sha256]
    for source in card.sources:
        names += [*source.parts.values(), *(file.file_name for file in source.files)]
    known = {_base_name(name) for name in names}
    paths = (path for pattern in _FOLDER_PATTERNS for path in sorted(folder.glob(pattern)))
    return [path for path in paths if _base_name(path.name) in known and path.is_file()]


def _base_name(name: str) -> str:
    return plain_name(PurePosixPath(name).name).casefold()


def user_file(location: str) -> File:
    if is_url(location):
        try:
            return File(url=location)
        except ValueError as error:
            raise InputError("the URL after --from is not valid. Correct it.") from error
    path = Path(location).expanduser()
    if not location or not (path.is_file() or path.is_dir()):
        raise InputError(
            f"there is no file or folder {location!r}. --from takes a path, or an http(s) URL."
        )
    return File(url=str(path.absolute()))


def hash_of_files(files: Sequence[File], card: Card) -> str:
    """A hash that changes when --from names other files, or one of its files has changed."""
    facts: list[object] = []
    for location in sorted(file.url for file in files):
        if is_url(location):
            facts.append(location)
            continue
        root = Path(location).resolve()
        for path in known_files(root, card) if root.is_dir() else [root]:
            facts.append((str(path), path.stat().st_size, path.stat().st_mtime_ns))
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
