"""Importing, reading and deleting datasets."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.openapi.models import Example
from fastapi.responses import FileResponse
from pydantic import Field

from mixcore.schemas.dataset import Columns, Dataset, ImportOptions, Reading
from mixcore.schemas.job import DatasetName, Id
from mixcore.schemas.responses import Page
from mixcore_api.datasets import lifecycle as datasets, uploads
from mixcore_api.db import notifier
from mixcore_api.db.tables import new_id
from mixcore_api.errors import Unsupported
from mixcore_api.http.routes.parameters import Api, Paging, Wait

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

EXAMPLES = {
    "folder": Example(summary="A folder for each class", value={"name": "pets", "path": "pets"}),
    "built-in": Example(summary="A built-in dataset", value={"name": "cifar10"}),
}
UPLOAD = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}

WhichImport = Annotated[Id | None, Query(description="One import's id. Default: the newest.")]


class ImportRequest(Reading):
    name: DatasetName
    """What jobs will call it."""
    path: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """A folder or a file inside the import roots. A built-in dataset needs none."""
    columns: Columns | None = None


@router.post("", status_code=202)
def import_dataset(
    api: Api, body: Annotated[ImportRequest, Body(openapi_examples=EXAMPLES)], response: Response
) -> Dataset:
    """Start an import. Jobs can name the dataset at once, and will wait for it."""
    path = datasets.source(body.name, body.path, api.settings.import_roots)
    options = ImportOptions(
        **body.model_dump(include={*Reading.model_fields}), **dict(body.columns or ())
    )
    return _start(api, response, body.name, path, options)


@router.put("/{name}", status_code=202, openapi_extra={"requestBody": UPLOAD})
async def upload_dataset(
    api: Api,
    name: DatasetName,
    options: Annotated[ImportOptions, Query()],
    request: Request,
    response: Response,
) -> Dataset:
    """Import the body, such as a zip or a parquet file. Repeat `label` for a column per class."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise Unsupported("Send the file as the body itself, not in a form: curl -T FILE.")
    if isinstance(options.label, list) and len(options.label) == 1:
        options.label = options.label[0]
    files, id = api.settings.files, new_id()
    declared = int(request.headers.get("content-length", 0))
    try:
        await uploads.receive(uploads.file_of(files, id), request.stream(), declared)
        return await run_in_threadpool(_start, api, response, name, None, options, id)
    except Exception:
        await run_in_threadpool(uploads.remove, files, id)
        raise


@router.get("")
def list_datasets(api: Api, window: Paging) -> Page[Dataset]:
    """The newest import under each name."""
    with api.database.read() as session:
        return datasets.page(session, api.settings.files, window)


@router.get("/{name}")
async def get_dataset(api: Api, name: str, wait: Wait, id: WhichImport = None) -> Dataset:
    """With `wait`, the answer comes as soon as the import ends."""

    def read() -> Dataset:
        with api.database.read() as session:
            return datasets.view(api.settings.files, datasets.get(session, name, id))

    return await wait.until(notifier.dataset_state(name), read, lambda it: it.state != "importing")


@router.get("/{name}/imports")
def list_imports(api: Api, name: str, window: Paging) -> Page[Dataset]:
    """Every import under this name, newest first."""
    with api.database.read() as session:
        return datasets.page(session, api.settings.files, window, name)


@router.get("/{name}/contact-sheet", response_class=FileResponse)
def get_contact_sheet(api: Api, name: str, id: WhichImport = None) -> FileResponse:
    """A JPEG of some samples of each class, as training sees them."""
    with api.database.read() as session:
        dataset = datasets.get(session, name, id)
    return FileResponse(datasets.contact_sheet(api.settings.files, dataset))


@router.delete("/{name}", status_code=204)
def delete_dataset(
    api: Api,
    name: str,
    id: Annotated[Id | None, Query(description="One import's id. Default: all of them.")] = None,
) -> None:
    """Delete the imports under this name. The folder that they came from is not touched."""
    api.old_jobs.record_lineage(name)
    with api.database.write() as tx:
        datasets.delete(tx, name, id)


def _start(
    api: Api,
    response: Response,
    name: str,
    path: Path | None,
    options: ImportOptions,
    upload: str | None = None,
) -> Dataset:
    with api.database.write() as tx:
        dataset = datasets.view(tx.files, datasets.create(tx, name, path, options, upload))
    response.headers["Location"] = f"{router.prefix}/{quote(name)}"
    return dataset
