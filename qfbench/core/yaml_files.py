"""Reading the YAML that users write, and saying in one message what is wrong with it."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from qfbench.core.errors import InputError

MOST_BYTES = 256 * 1024
MOST_VALUES = 100_000  # once aliases are expanded
MOST_DEPTH = 40

_TAG = "tag:yaml.org,2002:"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # begins like the next one
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class _Loader(yaml.SafeLoader):
    """Plain values as in YAML 1.2: `1e-3` is a number, `010` is ten, `no` and `1:30` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _kind, _pattern, _first in (
    ("null", r"~|null|Null|NULL|", [*"~nN", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?[0-9]{1,100}(_[0-9]{3})*", "-+0123456789"),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", "-+0123456789."),
    ("float", r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", "-+."),
    ("merge", r"<<", "<"),
):
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), list(_first))
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


class _Dumper(yaml.SafeDumper):
    """Quotes text that either version of YAML would read as something else."""


_Dumper.add_implicit_resolver(_TAG + "float", re.compile(r"^[-+]?[0-9.]"), list("-+0123456789."))


def read_yaml(path: Path) -> Any:
    """The plain values in a YAML file: dicts, lists, text, numbers, booleans and None."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > MOST_BYTES:
        raise InputError(
            f"{path} is larger than {MOST_BYTES // 1024} KB, the limit for YAML. Is it the right "
            "file? If so, split it."
        )
    return parse_yaml(_decode(content, path), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """As `read_yaml`, for text. `source` names it in messages."""
    try:
        _check_size(yaml.parse(text, _Loader), source)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_keys(root, source)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        cure = "Correct the YAML there."
        if "'\\t'" in problem:
            cure = "Indent with spaces, not tabs."
        elif "\N{NO-BREAK SPACE}" in text:
            cure = "It has non-breaking spaces, as text pasted from a page does. Retype them."
        raise InputError(f"{source}{line}: {problem}. {cure}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not text. Give a YAML file.") from error


def dump_yaml(value: Any) -> str:
    """Text that `parse_yaml` reads back as `value`."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _decode(content: bytes, path: Path) -> str:
    encodings = [name for mark, name in _MARKS if content.startswith(mark)]
    if not encodings and b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            return content.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise InputError(f"{path} is not text. Give a YAML file, saved as UTF-8.")


def _check_size(events: Iterator[yaml.Event], source: str) -> None:
    """Count values as if aliases were expanded, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in events:
        if getattr(event, "tag", None):
            raise InputError(f"{source}: tags such as {event.tag} are not read. Remove them.")  # type: ignore[attr-defined]
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MOST_VALUES  # until it is closed: it would contain itself
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > MOST_VALUES or len(opened) > MOST_DEPTH:
            raise InputError(
                f"{source} expands to more than {MOST_VALUES:,} values or {MOST_DEPTH} levels. "
                "Use fewer aliases and less nesting."
            )


def _check_keys(node: yaml.Node, source: str) -> None:
    """YAML lets the last of two equal keys win, which would leave the first without effect."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item, source)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise InputError(
                    f"{source}, line {key.start_mark.line + 1}: the key {key.value!r} appears "
                    "twice. Keep one."
                )
            seen.add(str(key.value))
            if key.tag != _TAG + "merge" and isinstance(key, yaml.ScalarNode):
                key.tag = _TAG + "str"  # keys are names, also a data set called 2024
            _check_keys(value, source)
