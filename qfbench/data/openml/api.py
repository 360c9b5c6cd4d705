"""What OpenML's XML interface says of a suite, a task and its table.

The `openml` package is not used: it keeps pickles, reads a table whole, and cannot resume.
"""

import os
from dataclasses import dataclass
from urllib.parse import urljoin
from xml.etree import ElementTree

from qfbench.core.errors import InputError, QfbenchError
from qfbench.data.download.cards import File, is_url
from qfbench.data.download.network import Network, TransferError, without_secrets
from qfbench.data.download.transfer import Transfer
from qfbench.data.files.streams import is_web_page

SERVER_VARIABLE = "OPENML_SERVER"

_SERVER, _INTERFACE = "https://www.openml.org", "/api/v1/xml"
_MOST_BYTES = 16 << 20
_CLASSIFICATION, _REGRESSION = "1", "2"  # task types
#: The server's codes for an id that it does not know, by what was asked for.
_UNKNOWN = {"task": "151", "study": "601", "data": "111"}
_LATER = f"Try again later, and check {SERVER_VARIABLE} if you have set it."


@dataclass(frozen=True)
class OpenMlTask:
    has_classes: bool
    target: str
    ignored: tuple[str, ...]  # with the rows' id
    table: File
    splits: File


class OpenMlServer:
    def __init__(self, network: Network) -> None:
        server = (os.environ.get(SERVER_VARIABLE) or _SERVER).strip().rstrip("/")
        if not is_url(server):
            raise InputError(
                f"{SERVER_VARIABLE} must be an address such as {_SERVER}. Set it again."
            )
        self._network = network
        self._base = server if "/api/" in server else server + _INTERFACE

    def suite(self, suite_id: int) -> list[int]:
        """The ids of its tasks."""
        study = self._ask("study", suite_id, "suite")
        tasks = [int(text) for text in _texts(study, "tasks/task_id") if text.isdecimal()]
        if not tasks:
            raise InputError(f"OpenML's study {suite_id} has no tasks. Name a suite of tasks.")
        return list(dict.fromkeys(tasks))

    def task(self, task_id: int) -> OpenMlTask:
        task = self._ask("task", task_id, "task")
        if (kind := _text(task, "task_type_id")) not in (_CLASSIFICATION, _REGRESSION):
            raise InputError(
                f"OpenML's task {task_id} is of the type {_text(task, 'task_type')!r}. Name a task "
                "of supervised classification or regression."
            )
        table = self._ask("data", _text(task, "input/data_set/data_set_id"), "data set")
        ignored = [*_texts(table, "ignore_attribute"), *_texts(table, "row_id_attribute")]
        splits = _text(task, "input/estimation_procedure/data_splits_url")
        try:
            md5 = next(iter(_texts(table, "md5_checksum")), "").lower() or None
            files = File(url=self._address(_text(table, "url")), md5=md5)
        except ValueError as error:
            raise QfbenchError(f"OpenML describes the task's file wrongly. {_LATER}") from error
        return OpenMlTask(
            has_classes=kind == _CLASSIFICATION,
            target=_text(task, "input/data_set/target_feature"),
            # Older descriptions list several names in one entry.
            ignored=(*ignored, *(name.strip(' "') for text in ignored for name in text.split(","))),
            table=files,
            splits=File(url=self._address(splits)),
        )

    def _address(self, url: str) -> str:
        """A server may name a file on a host, and never one on this machine."""
        if not is_url(address := urljoin(self._base, url)):
            raise QfbenchError(f"OpenML names the file {url!r}, which is no web address. {_LATER}")
        return address

    def _ask(self, kind: str, number: int | str, called: str) -> ElementTree.Element:
        url = f"{self._base}/{kind}/{number}"
        try:
            transfer = Transfer(
                self._network, url, _MOST_BYTES, title=f"asking for {called} {number}"
            )
            body, failure = b"".join(transfer.stream()), None
        except TransferError as error:
            body, failure = error.body, error
        answer = _parsed(body)
        if answer is not None and answer.tag == "error":
            words = " - ".join(_texts(answer, "message") + _texts(answer, "additional_information"))
            if _texts(answer, "code") == [_UNKNOWN[kind]] or words.startswith("Unknown"):
                raise InputError(
                    f"OpenML has no {called} {number} ({words}). Check the id: a task's is not "
                    "that of its data set."
                )
            raise QfbenchError(f"OpenML refuses {called} {number}: {words}. {_LATER}")
        if failure:
            raise TransferError(url, failure.cause, _LATER)
        if answer is None:
            found = "a web page" if is_web_page(body) else "no XML"
            raise QfbenchError(f"{without_secrets(url)} answers with {found}. {_LATER}")
        return answer


def _parsed(body: bytes) -> ElementTree.Element | None:
    """Without the namespace of its tags."""
    try:
        root = ElementTree.fromstring(body.strip())
    except ElementTree.ParseError:
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _texts(parent: ElementTree.Element, path: str) -> list[str]:
    return [text for found in parent.iterfind(path) if (text := (found.text or "").strip())]


def _text(parent: ElementTree.Element, path: str) -> str:
    if not (texts := _texts(parent, path)):
        raise QfbenchError(f"OpenML's answer lacks {path.rpartition('/')[2]}. {_LATER}")
    return texts[0]
