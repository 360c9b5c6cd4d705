"""Reading the JSON that qfbench stores. Each document has a `format` number, counted from 1."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from qfbench.core.errors import DamagedError, damaged, describe, require_format

Document = TypeVar("Document", bound=BaseModel)


def read_versioned(
    source: Path | dict[str, Any],
    model: type[Document],
    newest: int,
    *,
    cure: str,
    what: str | None = None,
) -> Document:
    """A stored document, from its file or its parsed form.

    Raises `NewerFormatError` if its format is above `newest`, and `DamagedError` if it is missing
    or does not fit `model`. Messages call it `what` (by default, its path) and end with `cure`.
    """
    name = source.name if isinstance(source, Path) else "it"
    what = what or str(source if isinstance(source, Path) else "a stored document")
    try:
        value = json.loads(source.read_bytes()) if isinstance(source, Path) else source
    except FileNotFoundError as error:
        raise damaged(what, f"{name} is missing", cure) from error
    except (ValueError, RecursionError) as error:
        raise damaged(what, f"{name} is not valid JSON", cure) from error
    except OSError as error:
        raise DamagedError(f"{what} cannot be read. {describe(error)}") from error

    # The format comes first, because a newer document need not fit this release's model.
    require_format(what, value.get("format") if isinstance(value, dict) else None, newest, cure)
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or name
        raise damaged(what, f"{place}: {first['msg']}", cure) from error
