"""Importing, reading and deleting datasets."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Body, Response
from fastapi.openapi.models import Example
from pydantic import Field

from mixcore.records import Dataset, Page
from mixcore.spec import DatasetName, Input
from mixcore_api import changes, datasets
from mixcore_api.routes.parameters import Api, Paging, Wait

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

EXAMPLES = {
    "folder": Example(summary="A folder for each class", value={"name": "pets", "path": "pets"}),
    "built-in": Example(summary="A built-in dataset", value={"name": "cifar10"}),
}


class ImportRequest(Input):
    name: DatasetName
    """What jobs will call it."""
    path: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """A folder inside the import roots. A built-in dataset needs none."""


@router.post("", status_code=202)
def import_dataset(
    api: Api, body: Annotated[ImportRequest, Body(openapi_examples=EXAMPLES)], response: Response
) -> Dataset:
    """Start an import. Jobs can name the dataset at once, and will wait for it."""
    path = datasets.source(body.name, body.path, api.settings.import_roots)
    with api.database.write() as tx:
        dataset = datasets.view(datasets.create(tx, body.name, path))
    response.headers["Location"] = f"{router.prefix}/{quote(dataset.name)}"
    return dataset


@router.get("")
def list_datasets(api: Api, window: Paging) -> Page[Dataset]:
    """The newest import under each name."""
    with api.database.read() as session:
        return datasets.page(session, window)


@router.get("/{name}")
async def get_dataset(api: Api, name: str, wait: Wait) -> Dataset:
    """With `wait`, the answer comes as soon as the import ends."""

    def read() -> Dataset:
        with api.database.read() as session:
            return datasets.view(datasets.get(session, name))

    return await wait.until(changes.dataset_state(name), read, lambda it: it.state != "importing")


@router.delete("/{name}", status_code=204)
def delete_dataset(api: Api, name: str) -> None:
    """Delete every import under this name. The folder that it came from is not touched."""
    with api.database.write() as tx:
        datasets.delete(tx, name)
