"""Finding a source's parts in files, folders and streams, and checking them against the card.

A part is a file of rows: all of them, or those of one split. It is known by the end of its path, at
any depth in the publisher's archives. With --from, the user's files stand in for any source.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath

from qfbench.core.errors import InputError
from qfbench.data.fetch.cards import Card, File, Part, Source, is_url
from qfbench.data.fetch.layouts import read_blocks
from qfbench.data.fetch.raw_files import verified_chunks, verify_file
from qfbench.data.fetch.splitter import Splitter
from qfbench.data.read import unpack
from qfbench.data.read.unpack import GET_AGAIN, BadFile, Member
from qfbench.data.store.manifest import SourceFile
from qfbench.data.store.writer import DatasetWriter

_FOLDER_PATTERNS = ("*", "*/*", "*/*/*", "*/*/*/*")
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)


class PartReader:
    """Reads the files of one of `sources` into `splitter`. The first part found decides which.

    With `takes_any_name`, a lone file of any name is taken for a source with all its rows in one.
    """

    def __init__(
        self,
        card: Card,
        sources: list[Source],
        row_limit: int | None,
        writer: DatasetWriter,
        takes_any_name: bool,
    ) -> None:
        self._card, self._row_limit, self._takes_any_name = card, row_limit, takes_any_name
        self._folder, self._progress = writer.folder, writer.progress
        self.splitter, self.sources = Splitter(card, writer), sources
        self.files: list[SourceFile] = []  # those that held a part
        self._found: set[Part] = set()

    @property
    def complete(self) -> bool:
        return self._found == set(self.sources[0].parts)

    def read_file(self, path: Path, record: SourceFile, name: str) -> None:
        """Read the parts in a file that the card would call `name`.

        A file that has no hash in its `record` yet is checked when its first part is found, as only
        that shows which source it is from. A sample checks nothing.
        """
        file_name = Path(name).name
        with closing(self._unpacker(record).members_of_file(path, record.location, name)) as found:
            for member, part in self._parts_among(found, record, file_name):
                if not (record.sha256 or self._row_limit):
                    expected = self._card_entry(file_name, member, part)
                    verify_file(path, record, expected, self._progress)
                if self._read_part(member, part):
                    break

    def read_stream(self, chunks: Iterable[bytes], location: str, name: str) -> None:
        """Read a sample straight from the network."""
        record, stream = SourceFile(location=location), unpack.Stream(chunks)
        with closing(self._unpacker(record).members(Member((location,), name, stream))) as found:
            for member, part in self._parts_among(found, record, name):
                if self._read_part(member, part):
                    break
        if stream.is_zip and self._lone_file_parts():  # only its directory shows a lone file
            raise unpack.NeedsWholeFile(f"{location} holds no file with a name from the card.")

    def read_local(self, path: Path) -> None:
        if path.is_dir():
            self._read_folder(path)
        elif path.is_file():
            self.read_file(path, SourceFile(location=str(path)), path.name)
        else:
            raise BadFile(f"there is no file {path}. Correct the card, or pass it with --from.")

    def _read_folder(self, folder: Path) -> None:
        """Read what has a name from the card: unpacked files first, then archives."""
        names = {p: p.relative_to(folder).as_posix() for p in _known_files(folder, self._card)}
        archives = {file.file_name for source in self.sources for file in source.files}
        archives |= set(self._card.member_sha256)
        chosen = [path for path, name in names.items() if self._matches(name, str(path))]
        chosen += [path for path in names if path.name in archives and path not in chosen]
        for path in chosen:
            if not self.complete:
                self.read_file(path, SourceFile(location=str(path)), names[path])

    def require_complete(self, locations: list[str]) -> None:
        if self.complete:
            return
        layouts = dict.fromkeys(
            " and ".join(name for part, name in source.parts.items() if part not in self._found)
            for source in self.sources
        )
        if not (missing := "; or ".join(filter(None, layouts))):
            raise BadFile(
                f"{', '.join(locations)}: which file holds the rows? Name it on the card, as in "
                "`parts: {all: rows.csv}`, or pass that one file with --from."
            )
        raise BadFile(
            f"{', '.join(locations)}: found no {missing}. Give each file that is needed, or "
            "their folder, with --from, under the publisher's names."
        )

    def _unpacker(self, record: SourceFile) -> unpack.Unpacker:
        def watch(member: Member) -> Iterable[bytes]:
            """The member's bytes, checked if only the member has a checksum on the card."""
            checksums = self._card.member_sha256
            key = next((key for key in checksums if _same_end(key, member.name)), None)
            if self._row_limit or record.verified or key is None:
                yield from member.stream.chunks()
            else:
                yield from verified_chunks(member.stream.chunks(), checksums[key], member.place)
                record.verified_members.append(member.name)

        return unpack.Unpacker(lambda name: bool(self._matches(name)), self._card.byte_limit, watch)

    def _parts_among(
        self, members: Iterable[Member], record: SourceFile, file_name: str
    ) -> Iterator[tuple[Member, Part]]:
        """The members that are parts. Each narrows `sources` to the one that has its layout."""
        for member in members:
            if unpack.is_web_page(member.stream.head):
                raise BadFile(f"{member.place} is a web page, not data. {GET_AGAIN}")
            matches = self._matches(member.name, member.trail[-1])
            if not matches and member.alone:
                matches = self._lone_file_parts()
            if matches:
                # Of sources with the same parts, one that has a file of this name comes first.
                named = [m for m in matches if file_name in (f.file_name for f in m[0].files)]
                source, part = (named or matches)[0]
                self.sources = [source]
                self._found.add(part)
                if not any(record is known for known in self.files):
                    self.files.append(record)
                yield member, part

    def _matches(self, name: str, location: str = "") -> list[tuple[Source, Part]]:
        """The parts that a file may be. A match of its whole path beats a match of its name."""
        open_parts = [
            (source, part, _plain_name(pattern))
            for source in self.sources
            for part, pattern in source.parts.items()
            if pattern and part not in self._found
        ]
        name, location = _plain_name(name), _plain_name(location.replace("\\", "/"))
        by_path = [(s, part) for s, part, pattern in open_parts if _ends_with(location, pattern)]
        by_name = [(s, part) for s, part, pattern in open_parts if _same_end(name, pattern)]
        return by_path or by_name

    def _lone_file_parts(self) -> list[tuple[Source, Part]]:
        if self._found or not self._takes_any_name:
            return []
        return [(source, "all") for source in self.sources if "all" in source.parts]

    def _card_entry(self, name: str, member: Member, part: Part) -> File | None:
        """What the card knows of the file called `name`, in which `member` was found."""
        source = self.sources[0]
        for key, sha256 in self._card.member_sha256.items():
            if key == name or (key == source.parts[part] and _ends_with(key, name)):
                return File(name=name, sha256=sha256)
        named = [file for file in source.files if file.file_name == name]
        if not named and len(source.files) == 1 and (part == "all" or len(member.trail) > 1):
            # A renamed copy, such as a browser's "HIGGS (1).csv.gz", is checked too.
            named = [f for f in source.files if Path(f.file_name).suffix == Path(name).suffix]
        return named[0] if named else None

    def _read_part(self, member: Member, part: Part) -> bool:
        """Return whether a sample now has all its rows, so that the file need be read no further.

        Otherwise it is read to its end, where a cut or a wrong CRC shows.
        """
        source, limit, n_rows = self.sources[0], self._row_limit, 0
        expected = self._card.part_rows(source, part)
        blocks = read_blocks(member, self._card, source, limit, self._folder, self._progress)
        title = f"reading {Path(member.name).name}"
        with closing(blocks), self._progress.start(title, "rows") as activity:
            for block in blocks:
                n_rows += len(block)
                if n_rows > expected and not limit:
                    raise _wrong_count(member, f"more rows than the card's {expected:,}")
                self.splitter.add(source, part, block)
                activity.advance(n_rows, limit or expected)
        if n_rows == 0:
            raise BadFile(f"{member.place} has no rows. {GET_AGAIN}")
        if n_rows < expected and not limit:
            raise _wrong_count(member, f"{n_rows:,} rows, not the card's {expected:,}")
        return self.complete and n_rows == limit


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
        for path in _known_files(root, card) if root.is_dir() else [root]:
            facts.append((str(path), path.stat().st_size, path.stat().st_mtime_ns))
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _known_files(folder: Path, card: Card) -> list[Path]:
    """The files in `folder`, or a few levels under it, that have a name from the card."""
    names = [*card.member_sha256, *(file.file_name for file in card.files)]
    names += [name for source in card.sources for name in source.parts.values()]
    known = {_plain_name(PurePosixPath(name).name) for name in names}
    paths = (path for pattern in _FOLDER_PATTERNS for path in sorted(folder.glob(pattern)))
    return [path for path in paths if _plain_name(path.name) in known and path.is_file()]


def _plain_name(name: str) -> str:
    """A name in lower case, without its compression's suffix."""
    return _COMPRESSED.sub("", name).casefold()


def _wrong_count(member: Member, count: str) -> BadFile:
    return BadFile(
        f"{member.place} has {count}. Get the file again. If it is other rows on purpose, take a "
        "sample with --rows, or correct the card."
    )


def _ends_with(path: str, end: str) -> bool:
    return f"/{path}".casefold().endswith(f"/{end}".casefold())


def _same_end(one: str, other: str) -> bool:
    """`Fold1/train.txt` may be `x/Fold1/train.txt` or `train.txt`, but not `Fold2/train.txt`."""
    return _ends_with(one, other) or _ends_with(other, one)
