"""Predictions and previews. The inference process answers them, so they wait for no worker."""

import shutil
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated

from anyio import CancelScope
from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from mixcore.schemas.evaluation import Preview
from mixcore.schemas.job import JobSpec
from mixcore.schemas.predictions import Predictions
from mixcore_api import limits
from mixcore_api.datasets import lifecycle as datasets, uploads
from mixcore_api.db import notifier
from mixcore_api.db.tables import DatasetRow, new_id
from mixcore_api.errors import Invalid
from mixcore_api.http import forms
from mixcore_api.http.routes.jobs import EXAMPLES
from mixcore_api.http.routes.parameters import Api, LongPoll
from mixcore_api.jobs import lifecycle as jobs

router = APIRouter(prefix="/v1", tags=["inference"])

_FILES_IN_A_TURN = 32
"""A large request goes to the predictor in turns, so that small ones get in between."""
_CHUNK_BYTES = 1 << 18
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "required": ["files"], "properties": {"files": _FILES}}
_BODY = {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}


async def _scratch(api: Api) -> AsyncIterator[Path]:
    (folder := api.scratch / new_id()).mkdir(0o700, parents=True)
    try:
        yield folder
    finally:
        with CancelScope(shield=True):
            await run_in_threadpool(shutil.rmtree, folder, ignore_errors=True)


@router.post("/jobs/{id}/predict", response_model=Predictions, openapi_extra={"requestBody": _BODY})
async def predict(
    api: Api,
    id: str,
    request: Request,
    scratch: Annotated[Path, Depends(_scratch)],
    top: Annotated[
        int | None, Query(ge=1, description="Keep only this many classes in `scores`.")
    ] = None,
) -> Response:
    """Send one or more images as `files`. One that cannot be read gets a row with an `error`."""
    model, form, answer, size = api.model_of(id), scratch / "form", scratch / "answer", 0
    files = await forms.receive(request, form)
    for start in range(0, len(files), _FILES_IN_A_TURN):
        if size > limits.LARGE_BYTES:
            uploads.check_room(scratch, 0)
        turn = files[start : start + _FILES_IN_A_TURN]
        size = await api.predictor.call("predict", model, form, turn, top, answer, size)
    if size <= _CHUNK_BYTES:
        return Response(b"".join(_as_json(answer, size)), media_type="application/json")
    return StreamingResponse(_as_json(answer, size), media_type="application/json")


def _as_json(answer: Path, size: int) -> Iterator[bytes]:
    """`Predictions`, from a file with a row on each line."""
    yield b'{"predictions":['
    for offset in range(0, size - 1, _CHUNK_BYTES):
        with answer.open("rb") as rows:
            rows.seek(offset)
            chunk = rows.read(min(_CHUNK_BYTES, size - 1 - offset))
        yield chunk.replace(b"\n", b",")
    yield b"]}"


@router.post("/preview", response_model=Preview, responses={200: {"content": {"image/png": {}}}})
async def preview(
    api: Api,
    request: Request,
    spec: Annotated[JobSpec, Body(openapi_examples=EXAMPLES)],
    step: Annotated[int, Query(ge=0, lt=2**31, description="Which training step's batch.")] = 0,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Preview | Response:
    """A PNG of a batch that this job would train on, or with `Accept: application/json`, a record
    that also has each tile's label weights."""

    def pin() -> tuple[DatasetRow, Path | None]:
        with api.database.write() as tx:
            jobs.check(tx, spec)
            files, parent = api.settings.files, spec.init_from
            return datasets.pin(tx, spec), jobs.model_of(tx, files, parent) if parent else None

    def read() -> DatasetRow:
        with api.database.read() as session:
            return datasets.get(session, spec.dataset, pinned.id)

    pinned, init_from = await run_in_threadpool(pin)
    wait = LongPoll(request, api, limits.PREVIEW_WAIT_SECONDS if api.registry.available() else 0)
    key = notifier.dataset_state(spec.dataset)
    dataset = await wait.until(key, read, lambda it: it.state != "importing")
    if dataset.state == "failed":
        # A 409 invites another try, and each try would import a built-in dataset anew.
        raise Invalid("dataset", datasets.failure(dataset))
    folder = datasets.folder(api.settings.files, dataset)
    shown: Preview = await api.predictor.call("preview", spec, folder, step, init_from)
    return shown if "json" in accept else Response(shown.png(), media_type="image/png")
