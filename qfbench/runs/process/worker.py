"""The process of one run: load, fit, save, score.

Its peak memory is the run's, so it imports little and holds one chunk of rows at a time.
"""

import json
import math
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import pyarrow.parquet as pq

from qfbench.core import record
from qfbench.core.errors import QfbenchError
from qfbench.core.machine import usable_memory_bytes
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.data.store import Dataset, Split, open_dataset
from qfbench.models.base import Fitted, Model
from qfbench.models.registry import model_spec
from qfbench.runs import scoring
from qfbench.runs.finished.saved import save_model
from qfbench.runs.planning.planned_run import NEAR_THE_LIMIT
from qfbench.runs.process.children import attach_to_parent, leave
from qfbench.runs.process.journal import add_point
from qfbench.runs.process.memory import MB, own_peak_mb
from qfbench.runs.process.messages import Instructions, Message, Point, WorkerState
from qfbench.runs.units import format_megabytes
from qfbench.task.table import Rows, count_rows

_LOOK_FOR_STOP_SECONDS = 0.1
_OUT_OF_MEMORY_WORDS = ("out of memory", "bad_alloc", "allocate memory", "outofmemory")


class _RunMonitor(Monitor):
    def __init__(self, order: Instructions, channel: IO[str]) -> None:
        self.checkpoint_folder = order.checkpoints
        self.ran_out_of_time = False
        self._order, self._channel = order, channel
        self._stopping = False
        self._started = self._looked = time.monotonic()
        for number in (signal.SIGINT, signal.SIGTERM):  # a batch system signals every process
            signal.signal(number, self._stop)

    @property
    def seconds(self) -> float:
        return self._order.earlier_seconds + time.monotonic() - self._started

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        if math.isfinite(score):
            point = Point(
                step=step,
                score=score,
                seconds=self.seconds,
                most_steps=most_steps,
                best_step=best_step,
            )
            add_point(self._order.journal, point)
            self._channel.write(Message(point=point).model_dump_json() + "\n")

    def out_of_time(self) -> bool:
        limit = self._order.job.limit_seconds
        self.ran_out_of_time = limit is not None and self.seconds >= NEAR_THE_LIMIT * limit
        return self.ran_out_of_time

    def interrupted(self) -> bool:
        if time.monotonic() - self._looked > _LOOK_FOR_STOP_SECONDS:
            self._looked = time.monotonic()
            self._stopping = self._order.stop.exists() or self._stopping
        return self._stopping

    def _stop(self, *_: object) -> None:
        self._stopping = True


class _Run:
    def __init__(self, order: Instructions, channel: IO[str]) -> None:
        self._order, self._job, self._channel = order, order.job, channel
        self._state = WorkerState()
        self._predict_seconds = 0.0

    def perform(self) -> None:
        try:
            dataset = self._open_dataset()
            model = self._build(dataset)
            self._train(model, dataset)
            self._score(model, dataset)
        except Interrupted:
            self._tell(status="interrupted")
        except (Exception, SystemExit) as error:
            self._tell(**_failure(error))
            traceback.print_exc()
        else:
            self._tell(status="ok")

    def _tell(self, **news: Any) -> None:
        state = self._state.model_copy(update={**news, "peak_memory_mb": own_peak_mb()})
        self._channel.write(Message(state=state).model_dump_json() + "\n")
        self._state = state

    def _open_dataset(self) -> Dataset:
        dataset = open_dataset(self._order.place.data_dir, self._job.dataset)
        if dataset.fingerprint != self._job.fingerprint:
            raise QfbenchError(f"{dataset.name} has been replaced. Run the same command again.")
        return dataset

    def _build(self, dataset: Dataset) -> Model:
        adapter = model_spec(self._job.model).load_class()
        self._tell(import_memory_mb=own_peak_mb())
        model = adapter(self._job.setup(dataset.schema, self._order.place.threads))
        if self._job.trial is not None:  # its parameters were drawn after the checks
            model.check()
        needed = model.least_memory_mb(dataset.manifest.splits["train"].rows)
        allowed = min(self._job.limit_memory_mb or math.inf, usable_memory_bytes() / MB)
        if needed > allowed:
            whose = "the limit" if allowed == self._job.limit_memory_mb else "this machine's memory"
            raise MemoryError(
                f"it needs at least {format_megabytes(needed)}, and {whose} is "
                f"{format_megabytes(allowed)}"
            )
        return model

    def _train(self, model: Model, dataset: Dataset) -> None:
        self._tell(phase="training", libraries=_versions(("numpy", "pyarrow", *model.libraries)))
        monitor = _RunMonitor(self._order, self._channel)
        fitted = model.fit(dataset.split("train"), dataset.split("valid"), monitor)
        self._tell(
            phase="scoring",
            train_seconds=monitor.seconds,
            stopped_by_time=monitor.ran_out_of_time,
            fitted=Fitted(**_plain(vars(fitted))),
        )

    def _score(self, model: Model, dataset: Dataset) -> None:
        task, valid = self._job.task, dataset.split("valid")
        loss = sum(
            scoring.total_loss(task, rows.labels(), predictions)
            for rows, predictions in self._predicted(model, valid)
        )
        self._tell(valid=loss / count_rows(valid))
        if self._job.trial is not None:
            return
        del valid
        self._predict_seconds = 0.0
        test = self._write_predictions(model, dataset)
        folder = self._order.output / record.MODEL
        unsaved = save_model(folder, self._job.model, model, dataset.manifest)
        message = f"the model was not saved: {unsaved}" if unsaved else ""
        self._tell(test=test, predict_seconds=self._predict_seconds, message=message)

    def _write_predictions(self, model: Model, dataset: Dataset) -> float:
        """The one time that the test split is read. Returns its score."""
        test, loss = dataset.split("test"), 0.0
        grouped = dataset.manifest.group_column is not None
        fields = scoring.prediction_fields(dataset.schema, grouped=grouped)
        path = self._order.output / record.PREDICTIONS
        with path.open("wb") as file, pq.ParquetWriter(file, fields, use_dictionary=False) as out:
            for index, (rows, predictions) in enumerate(self._predicted(model, test)):
                loss += scoring.total_loss(self._job.task, rows.labels(), predictions)
                out.write_batch(
                    scoring.prediction_batch(fields, rows.labels(), predictions, test.groups(index))
                )
        return loss / count_rows(test)

    def _predicted(self, model: Model, split: Split) -> Iterator[tuple[Rows, scoring.Doubles]]:
        for index in range(len(split.chunk_sizes)):
            rows = split.chunk(index)
            started = time.perf_counter()
            predictions = scoring.checked_predictions(model, rows)
            self._predict_seconds += time.perf_counter() - started
            yield rows, predictions


def _failure(error: BaseException) -> dict[str, Any]:
    text = " ".join(str(error).split())[:500].encode(errors="replace").decode()
    kind = type(error).__name__
    if isinstance(error, MemoryError) or any(
        words in f"{kind} {text}".lower() for words in _OUT_OF_MEMORY_WORDS
    ):
        return {"status": "out_of_memory", "message": text or "the system refused more memory"}
    return {
        "status": "failed",
        "message": text if isinstance(error, QfbenchError) else f"{kind}: {text}",
        "resumable": isinstance(error, OSError) or "No space left" in text,
    }


def _versions(distributions: tuple[str, ...]) -> dict[str, str]:
    versions = {}
    for name in distributions:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """In terms that JSON has: NumPy's numbers become Python's, NaN and objects become text."""
    text = json.dumps(values, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
    return json.loads(text, parse_constant=str)


def main() -> None:
    channel = attach_to_parent()
    _Run(Instructions.model_validate_json(Path(sys.argv[1]).read_bytes()), channel).perform()
    leave()


if __name__ == "__main__":
    main()
