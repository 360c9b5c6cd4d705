"""Keeps computed statistics between commands. Losing it, or not having it, only costs time."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from qfbench.core.files import write_text
from qfbench.core.record import runs_folder

FORMAT = 1
_MOST_ENTRIES = 1000

Value = TypeVar("Value", bound=BaseModel)


class StatisticsCache:
    """One file for each value, named by a hash of all that the value depends on."""

    def __init__(self, results_dir: Path) -> None:
        self.folder = runs_folder(results_dir) / ".statistics"

    def get(self, inputs: object, kind: type[Value]) -> Value | None:
        try:
            return kind.model_validate_json(self._path(inputs).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, inputs: object, value: BaseModel) -> None:
        with suppress(OSError):  # a read-only or full disk, or another command tidying up
            self.folder.mkdir(exist_ok=True)
            write_text(self._path(inputs), value.model_dump_json())
            entries = list(self.folder.glob("*.json"))
            if len(entries) > _MOST_ENTRIES:
                entries.sort(key=lambda path: path.stat().st_mtime_ns)
                for path in entries[: len(entries) // 2]:
                    path.unlink()

    def _path(self, inputs: object) -> Path:
        digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
        return self.folder / f"{FORMAT}-{digest[:32]}.json"
