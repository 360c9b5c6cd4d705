"""One attempt at a run: start its process, wait for its end, and leave a whole run folder."""

import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from qfbench.core import record
from qfbench.core.errors import QfbenchError
from qfbench.core.files import write_json
from qfbench.core.record import Record
from qfbench.models.registry import model_spec
from qfbench.runs import scoring
from qfbench.runs.planned_run import PlannedRun, short_hash
from qfbench.runs.process.children import ChildProcess, Instructions, WorkerState
from qfbench.runs.process.hardware import MachineShare, describe_environment
from qfbench.runs.process.journal import History
from qfbench.runs.process.supervisor import AttemptControl, Supervisor
from qfbench.runs.process.workspace import Workspace

_WORKER = "qfbench.runs.process.worker"


def perform(
    run: PlannedRun, share: MachineShare, workspace: Workspace, control: AttemptControl
) -> None:
    """Make one attempt on this machine. However it ends, `workspace.output` is then whole."""
    workspace.prepare(run.source)
    workspace.journal.add_attempt(resumed=workspace.can_resume())
    earlier = workspace.journal.replay()
    with workspace.log.open("a", encoding="utf-8") as log:
        log.write(f"--- {run.title}: attempt {earlier.attempts}\n")
    root, seconds = workspace.root.absolute(), earlier.train_seconds
    instructions = Instructions(run=run, share=share, root=root, earlier_seconds=seconds)
    path = workspace.folder / "instructions.json"
    path.write_text(instructions.model_dump_json(), encoding="utf-8")
    with workspace.at_work(), ChildProcess(_WORKER, path, share, workspace.log) as child:
        supervisor = Supervisor(instructions, child, workspace, earlier)
        state = supervisor.watch(control)

    history = workspace.journal.replay()
    made = _record(instructions, state, history, supervisor.gauge.method)
    if made.status == "ok":
        test = workspace.output / record.PREDICTIONS if run.trial is None else None
        try:
            scoring.add_scores(made, run.metric, workspace.valid_predictions, test)
            made.model_size_mb = record.model_size_mb(workspace.output)
        except QfbenchError as error:
            state.status, state.message, state.resumable = "failed", str(error), False
            made = _record(instructions, state, history, supervisor.gauge.method)
    workspace.valid_predictions.unlink(missing_ok=True)
    if made.status != "ok":
        shutil.rmtree(workspace.output)
        workspace.output.mkdir()
    if not state.resumable:
        shutil.rmtree(workspace.checkpoints, ignore_errors=True)
    history.write_tables(workspace.output)
    shutil.copyfile(workspace.log, workspace.output / record.LOG)
    _flush_to_disk(workspace.output)
    write_json(workspace.output / record.RECORD, made.model_dump(mode="json"))


def _record(
    instructions: Instructions, state: WorkerState, history: History, memory_method: str
) -> Record:
    run, fitted = instructions.run, state.fitted
    is_ok = state.status == "ok"
    limits = {"seconds": run.limit_seconds, "memory_mb": run.limit_memory_mb}
    return Record(
        format=2 if run.metric_name or run.folds or run.weighted else 1,
        id=run.id,
        setup=run.setup_id,
        **run.model_dump(include={"dataset", "fingerprint", "task", "origin"}),
        **run.model_dump(include={"model", "revision", "label", "seed", "encoding"}),
        **run.model_dump(include={"fold", "folds", "official", "source", "weighted"}),
        rolling=short_hash(run.times) if run.folds and run.times else None,
        params=(fitted and fitted.params) or run.own_params,
        overrides=_overrides(run),
        limits={name: limit for name, limit in limits.items() if limit is not None},
        metric=run.metric.name,
        higher_is_better=run.metric.higher_is_better,
        **state.model_dump(include={"status", "message", "predict_seconds"}),
        stopped_by_time=is_ok and state.stopped_by_time,
        stopped_by_cap=bool(is_ok and fitted and fitted.stopped_by_cap),
        peak_memory_mb=history.peak_mb or None,
        import_memory_mb=state.import_memory_mb and round(state.import_memory_mb, 1),
        peak_gpu_memory_mb=fitted.peak_gpu_memory_mb if fitted else None,
        memory_method=memory_method,
        train_seconds=state.train_seconds or history.train_seconds,
        steps=fitted.steps if fitted else None,
        best_step=fitted.best_step if fitted else None,
        attempts=history.attempts,
        finished=datetime.now(UTC).isoformat(timespec="milliseconds"),
        environment=describe_environment(
            instructions.share,
            fitted.device if fitted else run.device,
            kernel=fitted.kernel if fitted else None,
            libraries=state.libraries,
            shared=history.shared,
        ),
    )


def _overrides(run: PlannedRun) -> dict[str, Any]:
    defaults = model_spec(run.model).defaults.items()
    return {key: value for key, value in run.own_params.items() if (key, value) not in defaults}


def _flush_to_disk(folder: Path) -> None:
    """So that after a power cut no record vouches for files that never reached the disk."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
