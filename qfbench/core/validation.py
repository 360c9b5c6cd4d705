"""Checking what a user wrote against a pydantic model, and saying in one message what is wrong."""

import re
import types
import typing
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from qfbench.core.errors import InputError, suggestion

ModelT = TypeVar("ModelT", bound=BaseModel)


def validated(model: type[ModelT], value: Any, what: str) -> ModelT:
    """`value` as a `model`, or one `InputError` that begins with `what`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(f"{what}: {_explain(first, model)}") from error


def _explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    *outer, last = error["loc"] or ("",)
    within = f" in {_place(outer)}" if outer else ""
    if error["type"] == "extra_forbidden":
        return f"unknown key {last!r}{within}. {suggestion(str(last), _keys_at(model, outer))}"
    if error["type"] == "missing":
        return f"the key {last!r} is missing{within}. Add it."
    place = _place(error["loc"])
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}" if place else str(error["ctx"]["error"])
    subject = place or "it"
    found = "nothing" if error["input"] is None else repr(error["input"])
    found = found if len(found) <= 60 else found[:57] + "..."
    if error["type"] in ("model_type", "dict_type"):
        return f"{subject} should hold `key: value` pairs, not {found}."
    # pydantic's "Input should be..." and "List should have..." get the key as their subject.
    rule = re.sub(r"^[A-Z]\w+ (?=should)", "", error["msg"]).replace(" after validation", "")
    if not rule.startswith("should"):
        return f"{subject} cannot be {found}: {rule}."
    if ", not " in rule:
        return f"{subject} {rule}."
    return f"{subject} {rule}, not {found}."


def _place(path: Sequence[str | int]) -> str:
    """As in `models[2].params`."""
    steps = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in path]
    return "".join(steps).lstrip(".")


def _keys_at(annotation: Any, path: Sequence[str | int]) -> list[str]:
    """The keys that are allowed where `path` leads in a model, through lists, dicts and unions."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        # In a union, pydantic puts the member's name into the path.
        paths = [path, path[1:]] if path else [path]
        return next((keys for p in paths for one in arguments if (keys := _keys_at(one, p))), [])
    if origin is not None:
        return [key for one in arguments for key in _keys_at(one, path[1:])] if path else []
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return []
    fields = {info.alias or name: info for name, info in annotation.model_fields.items()}
    if not path:
        return list(fields)
    return _keys_at(fields[str(path[0])].annotation, path[1:]) if path[0] in fields else []
