"""Predictions and previews. A helper process answers them, so they wait for no worker."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool

from mixcore.evaluation import Preview
from mixcore.predictions import Predictions
from mixcore.spec import JobSpec
from mixcore_api import changes, datasets, jobs, limits
from mixcore_api.refusals import Invalid
from mixcore_api.routes.jobs import EXAMPLES
from mixcore_api.routes.parameters import Api, Waiter
from mixcore_api.tables import DatasetRow

router = APIRouter(prefix="/v1", tags=["inference"])

_FILES_IN_A_TURN = 32
"""A large request goes to the predictor in turns, so that small ones get in between."""


@router.post("/jobs/{id}/predict")
async def predict(
    api: Api,
    id: str,
    files: list[UploadFile],
    top: Annotated[
        int | None, Query(ge=1, description="Keep only this many classes in `scores`.")
    ] = None,
) -> Predictions:
    """Send one or more images as `files`. One that cannot be read gets a row with an `error`."""
    model, rows = api.model_of(id), []
    for start in range(0, len(files), _FILES_IN_A_TURN):
        turn = files[start : start + _FILES_IN_A_TURN]
        named = [(file.filename or "", await file.read()) for file in turn]
        rows += await api.predictor.call("predict", model, named, top)
    return Predictions(predictions=rows)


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
    wait = Waiter(request, api, limits.PREVIEW_WAIT_SECONDS if api.roster.available() else 0)
    key = changes.dataset_state(spec.dataset)
    dataset = await wait.until(key, read, lambda it: it.state != "importing")
    if dataset.state == "failed":
        # A 409 invites another try, and each try would import a built-in dataset anew.
        raise Invalid("dataset", datasets.failure(dataset))
    folder = datasets.folder(api.settings.files, dataset)
    shown: Preview = await api.predictor.call("preview", spec, folder, step, init_from)
    return shown if "json" in accept else Response(shown.png(), media_type="image/png")
