"""What a job puts out: metrics, events, logs and artifacts."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext, suppress
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from mixcore.evaluation import Evaluation
from mixcore.predictions import ONNX_FILE
from mixcore.records import ENDED, Artifact, Metrics, Page
from mixcore.storage import EVALUATION_FILE, MODEL_FILE
from mixcore_api import changes, events, jobs, outputs
from mixcore_api.routes.parameters import Api
from mixcore_api.tables import EventRow, JobRow

router = APIRouter(prefix="/v1/jobs/{id}", tags=["jobs"])

_EVENTS_PER_READ = 500
_LOG_POLL_SECONDS = 0.5
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def _job(api: Api, id: str) -> JobRow:
    with api.database.read() as session:
        return jobs.get(session, id)


StoredJob = Annotated[JobRow, Depends(_job)]


class Artifacts(Page[Artifact]):
    on_request: dict[str, str]
    """The URL, by name, of each file that is made when it is first asked for."""


async def _changed(api: Api, job: StoredJob) -> AsyncIterator[asyncio.Event]:
    # As a dependency, this can still refuse with a status: the stream has not begun.
    with api.changes.watching(changes.job_events(job.id)) as changed:
        yield changed


async def _following(
    api: Api,
    job: StoredJob,
    follow: Annotated[bool, Query(description="Keep sending until the job has ended.")] = False,
) -> AsyncIterator[asyncio.Event | None]:
    with api.changes.watching(changes.job_state(job.id)) if follow else nullcontext() as changed:
        yield changed


@router.get("/metrics")
def get_metrics(api: Api, id: str) -> Metrics:
    """Each row once, however often the job was resumed."""
    with api.database.read() as session:
        return events.metrics(session, jobs.get(session, id))


@router.get("/events", response_class=EventSourceResponse)
async def stream_events(
    api: Api,
    id: str,
    changed: Annotated[asyncio.Event, Depends(_changed)],
    last_event_id: Annotated[int, Header(ge=0, lt=2**53)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """`state`, `started`, `step`, `epoch` and `progress` events, until the job has ended."""

    def read() -> tuple[JobRow | None, Sequence[EventRow]]:
        with api.database.read() as session:
            job = jobs.find(session, id)
            return job, events.after(session, job, last_event_id, _EVENTS_PER_READ) if job else []

    progress = None
    while not api.changes.closed:
        changed.clear()
        job, rows = await run_in_threadpool(read)
        for row in rows:
            yield ServerSentEvent(id=str(row.id), event=row.kind, data=row.data)
            last_event_id = row.id
        if len(rows) == _EVENTS_PER_READ:
            continue
        if job is None or job.state in ENDED:
            return
        # Only the latest progress matters, so it is not kept as history and has no id.
        if job.progress != progress:
            progress = job.progress
            yield ServerSentEvent(event="progress", data=progress)
        await changed.wait()


@router.get("/logs", response_class=PlainTextResponse)
async def get_logs(
    api: Api, job: StoredJob, changed: Annotated[asyncio.Event | None, Depends(_following)]
) -> StreamingResponse:
    """The output so far of every rank in every attempt. With `follow`, until the job has ended."""
    reader = outputs.LogReader(api.settings.files)

    def find() -> JobRow | None:
        with api.database.read() as session:
            return jobs.find(session, job.id)

    async def follow(changed: asyncio.Event) -> AsyncIterator[bytes]:
        while not api.changes.closed:
            changed.clear()
            if (now := await run_in_threadpool(find)) is None:
                return
            async for chunk in iterate_in_threadpool(reader.read(now, final=now.state in ENDED)):
                yield chunk
            if now.state in ENDED:
                return
            # Ranks write straight to storage, so nothing announces a new line.
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _LOG_POLL_SECONDS)

    chunks = follow(changed) if changed else reader.read(job)
    return StreamingResponse(chunks, headers=_UNBUFFERED, media_type="text/plain")


@router.get("/artifacts")
def list_artifacts(api: Api, job: StoredJob) -> Artifacts:
    """Empty until the job has succeeded."""
    base = f"/v1/jobs/{job.id}/artifacts"
    present = outputs.artifacts(api.settings.files, job)
    lacks_onnx = MODEL_FILE in present and ONNX_FILE not in present
    return Artifacts(
        items=[
            Artifact(name=name, bytes=file.stat().st_size, url=f"{base}/{quote(name)}")
            for name, file in present.items()
        ],
        on_request={ONNX_FILE: f"{base}/{ONNX_FILE}"} if lacks_onnx else {},
    )


@router.get("/evaluation", response_model=Evaluation)
def get_evaluation(api: Api, job: StoredJob) -> FileResponse:
    """Precision and recall by class, confusions, calibration and the most confident mistakes."""
    return FileResponse(outputs.artifact(api.settings.files, job, EVALUATION_FILE))


@router.get(f"/artifacts/{ONNX_FILE}", response_class=FileResponse)
async def get_onnx(api: Api, job: StoredJob) -> FileResponse:
    """The model as ONNX. The first request exports and checks it, which takes some seconds."""
    model = await run_in_threadpool(outputs.artifact, api.settings.files, job, MODEL_FILE)
    exported = model.with_name(ONNX_FILE)
    if not await run_in_threadpool(exported.exists):
        await api.exporter.call("export", model, exported)
    return FileResponse(exported, filename=ONNX_FILE)


@router.get("/artifacts/{name}", response_class=FileResponse)
def get_artifact(api: Api, job: StoredJob, name: str) -> FileResponse:
    """One file, such as `model.safetensors`."""
    return FileResponse(outputs.artifact(api.settings.files, job, name), filename=name)
