"""Evaluations of a finished job's model on a labelled dataset."""

from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Path as InPath, Response
from fastapi.concurrency import run_in_threadpool

from mixcore.schemas.new_data import EvaluationSpec, JobEvaluation
from mixcore.schemas.responses import Page
from mixcore_api.datasets import lifecycle as datasets
from mixcore_api.db import notifier
from mixcore_api.http.routes.outputs import StoredJob
from mixcore_api.http.routes.parameters import Api, Wait

router = APIRouter(prefix="/v1/jobs/{id}/evaluations", tags=["inference"])

EvaluationId = Annotated[str, InPath(pattern=r"^[0-9a-f]{16}$")]


@router.post("", status_code=202)
async def start_evaluation(
    api: Api, job: StoredJob, spec: EvaluationSpec, wait: Wait, response: Response
) -> JobEvaluation:
    """Score the model on an imported dataset. The same request again finds the same evaluation,
    unless that has failed. With `wait`, the answer comes as soon as it ends."""

    def pin() -> tuple[Path, Path, EvaluationSpec]:
        model = api.model_of(job.id)
        with api.database.read() as session:
            dataset = datasets.get(session, spec.dataset, spec.dataset_id)
        folder = datasets.folder(api.settings.files, dataset)
        return model, folder, spec.model_copy(update={"dataset_id": dataset.id})

    id = await api.evaluations.start(job.id, *await run_in_threadpool(pin))
    response.headers["Location"] = f"/v1/jobs/{job.id}/evaluations/{id}"
    return await get_job_evaluation(api, job, id, wait)


@router.get("")
def list_evaluations(api: Api, job: StoredJob) -> Page[JobEvaluation]:
    """Newest first, with their scores and without their reports."""
    return Page(items=api.evaluations.summaries(job.id))


@router.get("/{evaluation}")
async def get_job_evaluation(
    api: Api, job: StoredJob, evaluation: EvaluationId, wait: Wait
) -> JobEvaluation:
    """With `wait`, the answer comes as soon as the evaluation ends."""
    read = partial(api.evaluations.get, job.id, evaluation)
    return await wait.until(notifier.evaluation_state(evaluation), read, lambda it: it.ended)


@router.delete("/{evaluation}", status_code=204)
async def delete_evaluation(api: Api, job: StoredJob, evaluation: EvaluationId) -> None:
    """Stop the evaluation if it is running, and forget it."""
    await api.evaluations.delete(job.id, evaluation)
