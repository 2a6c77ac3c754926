"""Listing workers, models and mixing methods, and the metrics for Prometheus."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from mixcore.schemas.methods import METHODS, MethodInfo
from mixcore.schemas.responses import ModelInfo, Page, Worker
from mixcore_api.cluster import devices, model_catalogue, telemetry
from mixcore_api.http.routes.parameters import Api

router = APIRouter(tags=["cluster"])


@router.get("/v1/workers")
def list_workers(api: Api) -> Page[Worker]:
    """The workers that are up, and the job on each device."""
    with api.database.read() as session:
        return Page(items=devices.workers(session, api.registry))


@router.get("/v1/models")
def list_models(
    api: Api, q: Annotated[str, Query(max_length=200, description="Part of a name.")] = ""
) -> Page[ModelInfo]:
    """Empty until the first worker has started."""
    with api.database.read() as session:
        return Page(items=model_catalogue.search(session, q))


@router.get("/v1/methods")
async def list_methods() -> Page[MethodInfo]:
    """The mixing methods, with their usual `alpha` and `prob`."""
    return Page(items=list(METHODS.values()))


@router.get("/metrics", response_class=PlainTextResponse)
def scrape_metrics(api: Api) -> Response:
    """For Prometheus."""
    with api.database.read() as session:
        return Response(telemetry.scrape(session, api.registry), media_type=CONTENT_TYPE_LATEST)
