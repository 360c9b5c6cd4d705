"""What the user asks of `import`, and the checks that need no file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.data.importing.options import ReadOptions
from qfbench.data.store import SplitName
from qfbench.task.table import Task


@dataclass(frozen=True)
class ImportRequest:
    name: str
    target: str
    #: The main file is under "train", and also feeds each split that has no file.
    files: dict[SplitName, Path]
    task: Task | None = None
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    not_missing: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()  # categories that are never read as numbers or dates
    force: bool = False
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def named_columns(self) -> list[str]:
        special = (self.target, self.group, self.time, self.weight)
        names = [*special, *self.categorical, *self.numeric, *self.drop, *self.keep]
        return list(dict.fromkeys(name for name in names if name is not None))

    def __post_init__(self) -> None:
        if self.group is not None and self.group == self.time:
            raise InputError(
                f"column {self.time!r} is given to --group and --time. Rows of one moment stay "
                "together anyway, so leave out --group."
            )
        if self.keep and self.drop:
            raise InputError("--keep leaves out every other column, so --drop is idle. Choose one.")
        for name in (*self.categorical, *self.numeric) if self.keep else ():
            if name not in (*self.keep, self.target, self.time):
                raise InputError(
                    f"column {name!r} is given a type, but not kept. Add it to --keep."
                )
        if both := set(self.not_missing) & set(self.options.missing_values):
            raise InputError(
                f"{both.pop()!r} is given to --missing and to --not-missing. Choose one."
            )
        roles: dict[str, Sequence[str | None]] = {
            "--target": [self.target],
            "--categorical": self.categorical,
            "--numeric": self.numeric,
            "--drop": self.drop,
        }
        # Any column but the target may also split or weigh the rows.
        target_roles = roles | {"--group": [self.group], "--time": [self.time]}
        target_roles |= {"--weight": [self.weight]}
        for name in self.named_columns:
            exclusive = target_roles if name == self.target else roles
            flags = [flag for flag, names in exclusive.items() if name in names]
            if len(flags) > 1:
                cure = "--task sets the target's type." if name == self.target else "Choose one."
                raise InputError(f"column {name!r} is given to {flags[0]} and {flags[1]}. {cure}")
        if len({path.resolve() for path in self.files.values()}) < len(self.files):
            raise InputError(
                "one file is given for two splits, so models would be scored on rows they have "
                "seen. Give each split its own file, or leave out --valid and --test."
            )
