"""What a job puts out: metrics, events, logs and artifacts."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse

from mixcore.runtime.storage import EVALUATION_FILE, MODEL_FILE
from mixcore.schemas.evaluation import Evaluation
from mixcore.schemas.predictions import ONNX_FILE
from mixcore.schemas.responses import ENDED, Artifact, Metrics, Page
from mixcore_api.db import notifier
from mixcore_api.db.tables import JobRow
from mixcore_api.http import threads
from mixcore_api.http.routes.parameters import Api
from mixcore_api.jobs import events, lifecycle as jobs, outputs

router = APIRouter(prefix="/v1/jobs/{id}", tags=["jobs"])

_EVENTS_PER_READ = 500
_LOG_POLL_SECONDS = 0.5
_PING_SECONDS = 15
"""A proxy cuts a stream that stays silent."""
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def _job(api: Api, id: str) -> JobRow:
    with api.database.read() as session:
        return jobs.get(session, id)


StoredJob = Annotated[JobRow, Depends(_job)]


class Artifacts(Page[Artifact]):
    on_request: dict[str, str]
    """The URL, by name, of each file that is made when it is first asked for."""


class _EventStream(StreamingResponse):
    """Server-sent events in batches. FastAPI's own go one by one, too slow for a long history."""

    media_type = "text/event-stream"


async def _changed(api: Api, job: StoredJob) -> AsyncIterator[asyncio.Event]:
    # As a dependency, this can still refuse with a status: the stream has not begun.
    with api.notifier.watching(notifier.job_events(job.id)) as changed:
        yield changed


async def _following(
    api: Api,
    job: StoredJob,
    follow: Annotated[bool, Query(description="Keep sending until the job has ended.")] = False,
) -> AsyncIterator[asyncio.Event | None]:
    with api.notifier.watching(notifier.job_state(job.id)) if follow else nullcontext() as changed:
        yield changed


@router.get("/metrics")
def get_metrics(api: Api, id: str) -> Metrics:
    """Each row once, however often the job was resumed."""
    with api.database.read() as session:
        return events.metrics(session, jobs.get(session, id))


@router.get("/events", response_class=_EventStream)
async def stream_events(
    api: Api,
    id: str,
    changed: Annotated[asyncio.Event, Depends(_changed)],
    last_event_id: Annotated[int, Header(ge=0, lt=2**53)] = 0,
) -> StreamingResponse:
    """`state`, `started`, `step`, `epoch` and `progress` events, until the job has ended."""

    def read() -> tuple[JobRow | None, int, str]:
        """The job, and the number and the text of the events that are next."""
        nonlocal last_event_id
        with api.database.read() as session:
            job = JobRow.find(session, id)
            rows = events.after(session, job, last_event_id, _EVENTS_PER_READ) if job else []
        last_event_id = rows[-1][0] if rows else last_event_id
        text = "".join(f"event: {kind}\ndata: {data}\nid: {at}\n\n" for at, kind, data in rows)
        return job, len(rows), text

    async def follow() -> AsyncIterator[str]:
        progress = None
        while not api.notifier.closed:
            changed.clear()
            job, count, text = await threads.EVENTS.run(read)
            if text:
                yield text
            if count == _EVENTS_PER_READ:
                continue
            if job is None or job.state in ENDED:
                return
            # Only the latest progress matters, so it is not kept as history and has no id.
            if job.progress != progress:
                progress = job.progress
                data = f"data: {json.dumps(progress)}\n" if progress else ""
                yield f"event: progress\n{data}\n"
            while not await notifier.is_set_within(changed, _PING_SECONDS):
                yield ": ping\n\n"

    return _EventStream(follow(), headers=_UNBUFFERED)


@router.get("/logs", response_class=PlainTextResponse)
async def get_logs(
    api: Api, job: StoredJob, changed: Annotated[asyncio.Event | None, Depends(_following)]
) -> StreamingResponse:
    """The output so far of every rank in every attempt. With `follow`, until the job has ended."""
    reader = outputs.LogReader(api.settings.files)

    def find() -> JobRow | None:
        with api.database.read() as session:
            return JobRow.find(session, job.id)

    async def follow(changed: asyncio.Event) -> AsyncIterator[bytes]:
        now = await threads.LOGS.run(find)
        while now and not api.notifier.closed:
            chunks = reader.read(now, final=now.state in ENDED)
            while (chunk := await threads.LOGS.run(partial(next, chunks, None))) is not None:
                yield chunk
            if now.state in ENDED:
                return
            # Ranks write straight to storage, so nothing announces a new line.
            if await notifier.is_set_within(changed, _LOG_POLL_SECONDS):
                changed.clear()
                now = await threads.LOGS.run(find)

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
