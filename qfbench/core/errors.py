"""Errors that reach the user as one message, with the cause and the cure."""

import difflib
import errno
import os
from collections.abc import Iterable

_MOST_LISTED = 12
_OUT_OF_MEMORY_WORDS = (
    *("out of memory", "outofmemory", "bad_alloc", "allocate memory"),
    *("cublas_status_alloc_failed", "failed to map segment"),
)
_CURES = {
    errno.ENOSPC: "Free some space, and run the same command again.",
    errno.EDQUOT: "Free some space, and run the same command again.",
    errno.EACCES: "Change its permissions, or choose another place.",
    errno.EROFS: "Choose a place that can be written.",
}


class QfbenchError(Exception):
    """Work that was asked for properly has failed. The command exits with 1."""

    exit_code = 1


class InputError(QfbenchError, ValueError):
    """An argument, config or file cannot be used. The command exits with 2."""

    exit_code = 2


class DamagedError(InputError):
    """Something stored is missing or cannot be read, and has to be made again."""


class NewerFormatError(InputError):
    """Something stored comes from a later release. It is not damaged, and must be left alone."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or lists them when none is near."""
    choices = sorted(set(known))
    by_folded = {choice.casefold(): choice for choice in choices}
    cutoff = 0.5 if len(choices) <= _MOST_LISTED else 0.0
    near = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    if near:
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name: `unknown("model", "forrest", names)`."""
    return InputError(f"unknown {kind} {name!r}. {suggestion(name, known)}")


def missing_extra(who: str, extra: str) -> InputError:
    return InputError(
        f"{who} needs the extra `{extra}`, which is not installed. In qfbench's folder, run "
        f"`pip install '.[{extra}]'`."
    )


def damaged(what: object, why: str, cure: str) -> DamagedError:
    return DamagedError(f"{what} is damaged ({why}). {cure}")


def is_out_of_memory(error: BaseException) -> bool:
    """Libraries say so in their own types and words, for main memory and for a GPU's."""
    text = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(words in text for words in _OUT_OF_MEMORY_WORDS)


def describe(error: Exception) -> str:
    """Any error as one message."""
    if isinstance(error, QfbenchError):
        return str(error)
    if is_out_of_memory(error):
        why = str(error).strip().partition("\n")[0] or "the system refused more"
        return f"out of memory ({why}). Free some, or use a machine or a device that has more."
    if isinstance(error, OSError) and error.errno:
        place = f"{error.filename}: " if error.filename else ""
        cure = _CURES.get(error.errno, "Check the path, and run the command again.")
        return f"{place}{os.strerror(error.errno)}. {cure}"
    return f"unexpected {type(error).__name__}: {error}. Add --debug to see where it arose."
