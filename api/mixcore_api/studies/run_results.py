"""What a study keeps of a job that succeeded. This is the only part of a study that reads files."""

from dataclasses import dataclass
from statistics import fmean

from pydantic import AliasChoices, Field, ValidationError
from sqlalchemy.orm import Session

from mixcore.runtime.storage import SAMPLE_SCORES_FILE, Storage
from mixcore.schemas.evaluation import SampleScores
from mixcore.schemas.responses import MetricRow, Record
from mixcore_api.db.tables import JobRow
from mixcore_api.errors import NotFound
from mixcore_api.jobs import events, outputs


class RunResult(Record):
    sample_scores: SampleScores = Field(validation_alias=AliasChoices("sample_scores", "tally"))
    result: MetricRow
    epochs: list[MetricRow]
    hardware: str
    precision: str
    warnings: list[str] = []
    release: str | None = None
    """The mixcore release that ran all the job's steps, if that is known."""


@dataclass(frozen=True)
class RunOutcome:
    """Either an `error`, or the values of a run's row."""

    error: str | None = None
    score: float | None = None
    seconds: float | None = None
    result_json: str = ""


def read(session: Session, files: Storage, job: JobRow | None) -> RunOutcome:
    if job is None:
        return RunOutcome("The job was deleted before the study had read its result.")
    try:
        file = outputs.artifact(files, job, SAMPLE_SCORES_FILE)
        sample_scores = SampleScores.model_validate_json(file.read_bytes())
    except (NotFound, OSError, ValidationError):
        return RunOutcome(
            f"The job's {SAMPLE_SCORES_FILE} is missing or unreadable. Check the storage folder."
        )
    if (val := sample_scores.splits.get("val")) is None or not val.parts:
        return RunOutcome("The job had no validation samples. Raise val_fraction, or add data.")
    found = RunResult(
        sample_scores=sample_scores,
        result=job.result or {},
        epochs=events.metrics(session, job).epochs,
        hardware="{devices} x {device}".format_map(job.hardware) if job.hardware else "unknown",
        precision=job.spec["precision"],
        warnings=job.warnings,
        release=job.release,
    )
    return RunOutcome(None, fmean(val.parts), seconds(job), found.model_dump_json())


def seconds(job: JobRow) -> float | None:
    """How long it trained. Unknown if it was interrupted, since it may then have waited."""
    if job.attempt == 1 and job.started_at and job.finished_at:
        return (job.finished_at - job.started_at).total_seconds()
    return None
