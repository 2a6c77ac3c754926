"""Submitting, reading and controlling jobs."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Header, Response
from fastapi.openapi.models import Example

from mixcore.schemas.job import DeviceCount, Input, JobSpec
from mixcore.schemas.responses import ENDED, Job, JobState, Page
from mixcore_api.db import notifier
from mixcore_api.db.database import Transaction
from mixcore_api.db.tables import JobRow
from mixcore_api.http.routes.parameters import Api, IdPrefix, Paging, Wait
from mixcore_api.jobs import lifecycle as jobs
from mixcore_api.studies import analysis_loop

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

EXAMPLES = {
    "digits": Example(summary="A first job, with no download", value={"dataset": "digits"}),
    "cutmix": Example(
        summary="CutMix on CIFAR-10",
        value={
            "dataset": "cifar10",
            "model": "resnet18",
            "mix_method": "cutmix",
            "alpha": 1.0,
            "prob": 0.5,
        },
    ),
    "both": Example(
        summary="mixup or CutMix at each draw, on two ranks",
        value={"dataset": "fashion-mnist", "mix_method": ["mixup", "cutmix"], "devices": 2},
    ),
}


class Resumption(Input):
    devices: DeviceCount | None = None
    """Go on with this many ranks. The data order stays the same."""


@router.post("", status_code=201)
def submit_job(
    api: Api,
    spec: Annotated[JobSpec, Body(openapi_examples=EXAMPLES)],
    response: Response,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Job:
    """Queue a job. The same `Idempotency-Key` and spec give the same job again."""
    with api.database.write() as tx:
        job = jobs.view(tx, api.registry, jobs.submit(tx, spec, idempotency_key))
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
def list_jobs(
    api: Api,
    window: Paging,
    state: JobState | None = None,
    tag: str | None = None,
    dataset: str | None = None,
    id_prefix: IdPrefix = "",
) -> Page[Job]:
    """Newest first."""
    with api.database.read() as session:
        rows, cursor = jobs.search(session, window, state, tag, dataset, id_prefix)
        return Page(items=jobs.views(session, api.registry, rows), next=cursor)


@router.get("/{id}")
async def get_job(api: Api, id: str, wait: Wait) -> Job:
    """With `wait`, the answer comes as soon as the job ends."""

    def read() -> Job:
        with api.database.read() as session:
            return jobs.view(session, api.registry, jobs.get(session, id))

    return await wait.until(notifier.job_state(id), read, lambda job: job.state in ENDED)


@router.post("/{id}/cancel")
def cancel_job(api: Api, id: str) -> Job:
    """Stop the job for good. Its metrics and logs stay."""
    return _control(api, id, jobs.cancel)


@router.post("/{id}/pause")
def pause_job(api: Api, id: str) -> Job:
    """Free the job's devices. It stays `running` until its checkpoint is saved."""
    return _control(api, id, jobs.pause)


@router.post("/{id}/resume")
def resume_job(api: Api, id: str, body: Resumption | None = None) -> Job:
    """Queue a paused job again."""
    return _control(api, id, partial(jobs.resume, devices=body.devices if body else None))


@router.delete("/{id}", status_code=204)
def delete_job(api: Api, id: str) -> None:
    """Stop the job if it is running, and delete it with its files."""
    api.old_jobs.record_lineage()
    with analysis_loop.write_after_results_read(api.database, id) as tx:
        jobs.delete(tx, jobs.get(tx, id))
    api.model_of.cache_clear()


def _control(api: Api, id: str, action: Callable[[Transaction, JobRow], None]) -> Job:
    with api.database.write() as tx:
        job = jobs.get(tx, id)
        action(tx, job)
        return jobs.view(tx, api.registry, job)
