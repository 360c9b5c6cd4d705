"""Reading the YAML 1.2 that users write, and writing YAML that is read back alike."""

import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from qfbench.core.errors import InputError

MOST_BYTES = 256 * 1024
MOST_VALUES = 100_000  # once aliases are expanded
MOST_DEPTH = 40

_TAG = "tag:yaml.org,2002:"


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
    try:
        text = content.decode(json.detect_encoding(content))  # YAML has JSON's exact rule
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not UTF-8 text. Save it as UTF-8.") from error
    return parse_yaml(text, str(path))


def parse_yaml(text: str, place: str) -> Any:
    """As `read_yaml`, for text. `place` names it in messages."""
    try:
        _check_size_and_tags(_yaml().parse(text), place)
        yaml = _yaml()
        root = yaml.compose(text)
        if root is None:
            return None
        _keep_names_as_text(root, place)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        cure = "Correct the YAML there."
        if "'\\t'" in problem:
            cure = "Indent with spaces, not tabs."
        elif "\N{NO-BREAK SPACE}" in text:
            cure = "It has non-breaking spaces, as text pasted from a page does. Retype them."
        raise InputError(f"{place}{line}: {problem}. {cure}") from error
    except YAMLError as error:
        raise InputError(f"{place} is not text. Give a YAML file, saved as UTF-8.") from error


def dump_yaml(value: Any) -> str:
    """Text that `parse_yaml` reads back as `value`."""
    yaml, text = _yaml(), io.StringIO()
    yaml.default_flow_style = False
    yaml.width = MOST_BYTES  # folding a line can change the spaces in a text
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(value, text)
    return text.getvalue()


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    return yaml


def _check_size_and_tags(parsed: Iterable[events.Event], place: str) -> None:
    """Count values as if aliases were expanded, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in parsed:
        if tag := getattr(event, "tag", None):
            raise InputError(f"{place}: tags such as {tag} are not read. Remove them.")
        if isinstance(event, events.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            total += 1
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MOST_VALUES  # until it is closed: it would contain itself
            total += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > MOST_VALUES or len(opened) > MOST_DEPTH:
            raise InputError(
                f"{place} expands to more than {MOST_VALUES:,} values or {MOST_DEPTH} levels. "
                "Use fewer aliases and less nesting."
            )


def _keep_names_as_text(node: nodes.Node, place: str) -> None:
    """Every key is text, as for a data set called 2024, and so is any value that `_is_name`."""
    if isinstance(node, nodes.SequenceNode):
        for item in node.value:
            _keep_names_as_text(item, place)
    elif isinstance(node, nodes.MappingNode):
        seen = set()
        for key, value in node.value:
            line = f"{place}, line {key.start_mark.line + 1}"
            if not isinstance(key, nodes.ScalarNode):
                raise InputError(f"{line}: a key is a list or a mapping. Make it a name.")
            if key.value in seen:  # ruamel.yaml does not check a mapping that has a `<<`
                raise InputError(f"{line}: the key {key.value!r} appears twice. Keep one.")
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
            _keep_names_as_text(value, place)
    elif _is_name(str(node.tag).removeprefix(_TAG), node.value):
        node.tag = _TAG + "str"


def _is_name(kind: str, text: str) -> bool:
    """Dates, `0x10` and `2024_01` are names. A number is decimal, with `_` only as in `10_000`."""
    if kind == "int":
        return not re.fullmatch(r"[-+]?[0-9]{1,100}(_[0-9]{3})*", text)
    if kind == "float":
        return "_" in text
    return kind in ("timestamp", "value")  # "value" is a lone `=`
