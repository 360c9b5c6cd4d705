"""The process of one run: load, fit, predict, save.

It reads its `Instructions` from a file, and sends its supervisor a `WorkerState` after each change.
Its peak memory is the run's, so it imports little and holds one chunk of rows at a time.
"""

import json
import math
import shutil
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import BaseModel

from qfbench.core import record
from qfbench.core.errors import DamagedError, QfbenchError, is_out_of_memory
from qfbench.core.machine import MachineShare, own_peak_mb
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import Table, count_rows, nothing_to_learn
from qfbench.data.store.folds import FoldView, with_held_out
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import Dataset, StoredTable, each_labels, open_dataset
from qfbench.models.base import Fitted, Model, MoreRows
from qfbench.models.registry import Code, model_spec
from qfbench.runs import scoring
from qfbench.runs.planned_run import (
    NEAR_THE_LIMIT,
    PlannedRun,
    RunParts,
    installed_version,
    refit_cost,
)
from qfbench.runs.process.children import run_as_child
from qfbench.runs.process.preflight import build_model
from qfbench.runs.process.workspace import Workspace
from qfbench.runs.saved_model import is_shortage, load_model, save_model
from qfbench.task.metrics import class_shares

_LOOK_FOR_STOP_SECONDS = 0.1


class Instructions(BaseModel):
    run: PlannedRun
    share: MachineShare
    root: Path
    earlier_seconds: float  # of training, in the attempts that this one continues

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.root, self.run.id)


class WorkerState(BaseModel):
    """All that the worker has found out so far."""

    phase: Literal["starting", "training", "scoring"] = "starting"
    is_refitting: bool = False
    is_preparing: bool = False  # it will heed the clock once it has its next score
    step: int | None = None  # of the latest validation
    score: float | None = None
    expected_seconds: float | None = None  # of all training, if the score does not improve again
    predicted_parts: int = 0  # a sign of life while scoring
    resumable: bool = True  # False if a fault may lie in the checkpoint
    libraries: dict[str, str] = {}
    fitted: Fitted | None = None

    # These go into the record under the same names.
    status: record.Status | None = None  # set once the run has ended
    message: str = ""
    transient: bool = False
    stopped_by_time: bool = False
    rows: dict[str, int] = {}
    train_seconds: float | None = None
    predict_seconds: float | None = None
    import_memory_mb: float | None = None
    peak_memory_mb: float = 0.0


class _Replaced(QfbenchError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} has changed since the command began. Run the same command again.")


class _RunMonitor(Monitor):
    """The fit gets `share` of the time limit, and a refit has the rest."""

    def __init__(self, instructions: Instructions, send: Callable[..., None], share: float) -> None:
        self._workspace, self._limit = (
            instructions.workspace,
            share * instructions.run.limit_seconds,
        )
        self._is_refitting = False
        self.checkpoint_folder = self._workspace.checkpoints
        self.ran_out_of_time = self._was_cut = False
        self._instructions, self._send = instructions, send
        self._first_report: tuple[int, float] | None = None  # its step and seconds
        self._asked_at = math.inf  # in `seconds`, when `out_of_time` was last called
        self._longest_stretch = 0.0
        self._stopping = False
        self._started = self._looked = time.monotonic()
        for number in (signal.SIGINT, signal.SIGTERM):  # a batch system signals every process
            signal.signal(number, self._stop)

    @property
    def seconds(self) -> float:
        return self._instructions.earlier_seconds + time.monotonic() - self._started

    def begin_refit(self) -> None:
        if self.ran_out_of_time:
            self.cut_by_time()
        self._is_refitting, self._limit = True, self._instructions.run.limit_seconds
        self._asked_at, self._longest_stretch, self.ran_out_of_time = math.inf, 0.0, False
        self._send(is_refitting=True)

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        if self._is_refitting:  # it has no score to note
            self._send(is_preparing=False)
        if self._is_refitting or not math.isfinite(score):
            return
        step, score, seconds = int(step), float(score), self.seconds  # not NumPy's numbers
        self._workspace.journal.add_score(step, seconds, score)
        first_step, first_seconds = self._first_report = self._first_report or (step, seconds)
        expected = None
        if step > first_step:
            seconds_per_step = (seconds - first_seconds) / (step - first_step)
            expected = seconds + seconds_per_step * int(most_steps - step)
        self._send(step=step, score=score, expected_seconds=expected, is_preparing=False)

    def out_of_time(self) -> bool:
        """Near the limit, or if the longest stretch between two calls would not fit again."""
        limit, now = self._limit, self.seconds
        self._longest_stretch = max(self._longest_stretch, now - self._asked_at)
        self._asked_at = now
        # Neither the time nor the longest stretch ever falls, so once true this stays true.
        self.ran_out_of_time = now >= NEAR_THE_LIMIT * limit or now + self._longest_stretch > limit
        return self.ran_out_of_time

    def cut_by_time(self) -> None:
        if not self._was_cut:  # in the journal, so that a resumed run keeps the mark
            self._workspace.journal.add_cut(self._instructions.run.limit_seconds)
        self._was_cut = True

    def prepares_again(self) -> None:
        self._send(is_preparing=True)

    def reserve(self, seconds: float) -> None:
        self._longest_stretch = max(self._longest_stretch, seconds)

    def seconds_left(self) -> float | None:
        limit = self._limit
        return None if limit == math.inf else max(0.0, NEAR_THE_LIMIT * limit - self.seconds)

    def interrupted(self) -> bool:
        if time.monotonic() - self._looked > _LOOK_FOR_STOP_SECONDS:
            self._looked = time.monotonic()
            self._stopping = self._workspace.stop.exists() or self._stopping
        return self._stopping

    def _stop(self, *_: object) -> None:
        self._stopping = True


class _Worker:
    def __init__(self, request: bytes, channel: IO[str]) -> None:
        self._instructions = Instructions.model_validate_json(request)
        self._run, self._channel = self._instructions.run, channel
        self._state, self._model_name = WorkerState(), self._run.model

    def perform(self) -> None:
        run, share = self._run, self._instructions.share
        try:
            spec = model_spec(run.model)
            adapter, code = spec.load_class(), spec.code()
            if run.source and code.hash() != run.source:
                raise _Replaced(f"the code of {run.model}")
            self._send(import_memory_mb=round(own_peak_mb(), 1))
            dataset = open_dataset(share.data_dir, run.dataset)
            if dataset.fingerprint != run.fingerprint:
                raise _Replaced(run.dataset)
            parts = RunParts(dataset, run, inner=run.inner)
            splits = SPLITS if run.trial is None else SPLITS[:2]
            # This opens them, before an import can replace them.
            self._send(rows={split: count_rows(parts.stored(split)) for split in splits})
            if run.source_folder:
                self._learn_all_rows(run.source_folder, dataset, parts, code)
            else:
                self._learn_and_predict(adapter, dataset, parts, code)
        except Interrupted:
            self._send(status="interrupted")
        except (Exception, SystemExit) as error:
            self._send(**_failure(error, self._instructions.root))
            traceback.print_exc()
        else:
            self._send(status="ok")

    def _send(self, **news: Any) -> None:
        state = self._state.model_copy(update=news | {"peak_memory_mb": own_peak_mb()})
        self._channel.write(state.model_dump_json() + "\n")
        self._state = state

    def _constant_in_place_of(self, model: Model, why: str) -> Model:
        """Some libraries fail on such rows, and others give noise."""
        self._model_name = "constant"
        self._send(message=f"{why} in the training rows, so it predicts as `constant` does")
        return model_spec(self._model_name).load_class()(replace(model.setup, params={}))

    def _learn_and_predict(
        self, adapter: type[Model], dataset: Dataset, parts: RunParts, code: Code
    ) -> None:
        run, workspace = self._run, self._instructions.workspace
        train: StoredTable = parts.stored("train")
        shares = class_shares(each_labels(train), dataset.schema.n_classes)
        # A trial's parameters were drawn after the checks.
        n_rows, is_trial = dataset.manifest.splits["train"].rows, run.trial is not None
        threads = self._instructions.share.threads
        model = build_model(adapter, run, threads, n_rows, shares, check=is_trial)
        if model_spec(run.model).is_ours and (why := nothing_to_learn(train)):
            model = self._constant_in_place_of(model, why)
        growth = 1 + count_rows(parts.stored("valid")) / count_rows(train)
        monitor = self._begin(model, code, 1 / (1 + refit_cost(growth)) if run.refit else 1)
        fitted = model.fit(parts.for_model(train), parts.for_model(parts.stored("valid")), monitor)
        if not run.refit:
            self._end(fitted, monitor)
        # Inner folds hold no test row, so a trial is judged on the part that it has not stopped on.
        valid = parts.stored("test" if run.inner else "valid")
        scoring.store_predictions(model, valid, workspace.valid_predictions, self._count_part)
        if is_trial:
            return
        if run.refit:
            # The clock may have had a say in the fit, so an earlier attempt's refit may be another.
            monitor.checkpoint_folder = folder = workspace.checkpoints / ".refit"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            train = parts.pooled("train", "valid")
            _refit(model, fitted, train, growth, parts, monitor)
            self._end(fitted, monitor)
        # The one time that the test rows are read.
        seconds = scoring.store_predictions(
            model, parts.stored("test"), workspace.output / record.PREDICTIONS, self._count_part
        )
        self._send(predict_seconds=seconds)
        self._save(model, dataset, train, code)

    def _learn_all_rows(self, folder: Path, dataset: Dataset, parts: RunParts, code: Code) -> None:
        source, threads = record.read_record(folder), self._instructions.share.threads
        # The command has asked for the trust that the model needs.
        saved = load_model(
            folder / record.MODEL, trust=True, threads=threads, device=self._run.device
        )
        self._model_name, rows = saved.name, parts.pooled(*SPLITS)
        growth = count_rows(rows) / count_rows(RunParts(dataset, source).stored("train"))
        earlier = Fitted(source.params, source.steps or 0, source.best_step or 0)
        monitor = self._begin(saved.model, code, 1)
        fitted = _refit(saved.model, earlier, rows, growth, parts, monitor)
        self._end(replace(fitted, stopped_by_cap=False), monitor)
        self._save(saved.model, dataset, rows, code)

    def _begin(self, model: Model, code: Code, share_of_time: float) -> _RunMonitor:
        names = *record.HARNESS_LIBRARIES, *model.libraries, *code.imported_packages()
        libraries = {name: version for name in names if (version := installed_version(name))}
        self._send(phase="training", libraries=libraries, is_preparing=model.heeds_the_clock)
        return _RunMonitor(self._instructions, self._send, share_of_time)

    def _end(self, fitted: Fitted, monitor: _RunMonitor) -> None:
        self._send(
            phase="scoring",
            train_seconds=monitor.seconds,
            stopped_by_time=monitor.ran_out_of_time,
            fitted=Fitted(**_plain(vars(fitted))),
            message=fitted.note or self._state.message,
        )

    def _save(self, model: Model, dataset: Dataset, train: StoredTable, code: Code) -> None:
        folder = self._instructions.workspace.output / record.MODEL
        unsaved = save_model(folder, self._model_name, model, dataset.manifest, train, code)
        notes = self._state.message, unsaved and f"the model was not saved: {unsaved}"
        self._send(message="; ".join(filter(None, notes)))

    def _count_part(self) -> None:
        self._send(predicted_parts=self._state.predicted_parts + 1)


def _refit(
    model: Model,
    earlier: Fitted,
    rows: FoldView,
    growth: float,
    parts: RunParts,
    monitor: _RunMonitor,
) -> Fitted:
    def split() -> tuple[Table, Table]:
        most, held_out = map(parts.for_model, with_held_out(rows))
        return most, held_out

    monitor.begin_refit()
    if model.heeds_the_clock:
        monitor.prepares_again()
    shares = class_shares(each_labels(rows), rows.schema.n_classes)
    model.setup = replace(model.setup, class_shares=shares)
    return model.refit(MoreRows(parts.for_model(rows), growth, earlier, split), monitor)


def _failure(error: BaseException, folder: Path) -> dict[str, Any]:
    text = " ".join(str(error).split())[:500].encode(errors="replace").decode()
    kind = type(error).__name__
    if is_out_of_memory(error):
        message = text or "the system refused more memory"
        return {"status": "out_of_memory", "message": message, "transient": True}
    is_mishap = isinstance(error, OSError | DamagedError | _Replaced) or is_shortage(error, folder)
    return {
        "status": "failed",
        "message": text if isinstance(error, QfbenchError) else f"{kind}: {text}",
        "resumable": is_mishap,
        "transient": is_mishap,
    }


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """In terms that JSON has: NumPy's numbers become Python's, NaN and objects become text."""
    text = json.dumps(values, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
    return json.loads(text, parse_constant=str)


if __name__ == "__main__":
    run_as_child(lambda request, channel: _Worker(request, channel).perform())
