"""From an attempt to a whole run folder, of which the record is written last."""

import shutil
from datetime import UTC, datetime
from typing import Any

from qfbench.core import record
from qfbench.core.files import write_json
from qfbench.core.record import Record
from qfbench.models.registry import model_spec
from qfbench.runs import scoring
from qfbench.runs.planning.planned_run import MachineShare, PlannedRun
from qfbench.runs.process.hardware import describe_environment
from qfbench.runs.process.supervisor import Attempt, AttemptControl, supervise
from qfbench.runs.process.workspace import Workspace, flush_to_disk


def perform(
    job: PlannedRun, place: MachineShare, claim: Workspace, control: AttemptControl
) -> None:
    """Make one attempt on this machine. However it ends, `claim.output` is then whole."""
    attempt = supervise(job, place, claim, control)
    metrics: dict[str, float | None] = {}
    if attempt.state.status != "ok":
        shutil.rmtree(claim.output)
        claim.output.mkdir()
    elif job.trial is None:
        metrics = scoring.further_metrics(claim.output / record.PREDICTIONS, job.task)
    if not attempt.state.resumable:
        shutil.rmtree(claim.checkpoints, ignore_errors=True)
    attempt.journal.write_tables(claim.output)
    shutil.copyfile(claim.log, claim.output / record.LOG)
    flush_to_disk(claim.output)
    made = _record(job, place, attempt, metrics)
    write_json(claim.output / record.RECORD, made.model_dump(mode="json"))


def _record(
    job: PlannedRun, place: MachineShare, attempt: Attempt, metrics: dict[str, float | None]
) -> Record:
    state, journal, fitted = attempt.state, attempt.journal, attempt.state.fitted
    assert state.status is not None
    scored = state.status == "ok"
    limits = {"seconds": job.limit_seconds, "memory_mb": job.limit_memory_mb}
    return Record(
        id=job.id,
        setup=job.setup_id,
        **job.model_dump(include={"dataset", "fingerprint", "task", "origin"}),
        **job.model_dump(include={"model", "revision", "label", "seed", "encoding"}),
        params=(fitted and fitted.params) or job.params,
        overrides=_overrides(job),
        limits={name: limit for name, limit in limits.items() if limit is not None},
        status=state.status,
        message=state.message,
        stopped_by_time=scored and state.stopped_by_time,
        metric=scoring.metric_name(job.task),
        valid=state.valid if scored else None,
        test=state.test if scored else None,
        metrics=metrics,
        peak_memory_mb=journal.peak_mb or None,
        import_memory_mb=state.import_memory_mb and round(state.import_memory_mb, 1),
        peak_gpu_memory_mb=fitted.peak_gpu_memory_mb if fitted else None,
        memory_method=attempt.memory_method,
        train_seconds=state.train_seconds or journal.train_seconds,
        predict_seconds=state.predict_seconds,
        steps=fitted.steps if fitted else None,
        best_step=fitted.best_step if fitted else None,
        attempts=journal.attempts,
        finished=datetime.now(UTC).isoformat(timespec="milliseconds"),
        environment=describe_environment(job, place, state, shared=journal.shared),
    )


def _overrides(job: PlannedRun) -> dict[str, Any]:
    defaults = model_spec(job.model).defaults
    return {
        k: value for k, value in job.params.items() if k not in defaults or defaults[k] != value
    }
