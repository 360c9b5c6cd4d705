"""What each format's reader is given."""

from dataclasses import dataclass
from functools import cached_property

from qfbench.core.progress import Progress
from qfbench.data.importing.formats.encoding import checked_encoding, find_encoding
from qfbench.data.importing.formats.raw import WantedNames
from qfbench.data.importing.formats.text import TextFile
from qfbench.data.importing.formats.unpacking import Content
from qfbench.data.importing.options import ReadOptions


@dataclass(frozen=True)
class InputFile:
    """A file's unpacked content, with what the user and the caller have said about it."""

    name: str
    content: Content
    options: ReadOptions
    wanted: WantedNames
    progress: Progress

    @cached_property
    def text(self) -> TextFile:
        """The content as text. A binary file is refused here."""
        if self.options.encoding is not None:
            return TextFile(self.content, checked_encoding(self.options.encoding))
        return TextFile(self.content, find_encoding(self.content, self.progress))

    @cached_property
    def first_lines(self) -> list[str]:
        """Enough to tell a text's format. The last may be cut off."""
        return self.content.head.decode(self.text.encoding, "ignore").lstrip("\ufeff").splitlines()
