"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.middleware.gzip import GZipMiddleware

from mixcore_api.http import problems, threads
from mixcore_api.http.auth import Authentication
from mixcore_api.http.dashboard import assets
from mixcore_api.http.request_limits import RequestLimits
from mixcore_api.http.routes import (
    cluster,
    dashboard,
    datasets,
    evaluations,
    health,
    inference,
    internal,
    jobs,
    outputs,
    studies,
)
from mixcore_api.http.routes.parameters import refuse_ignored, serialize_writes
from mixcore_api.http.sessions import Sessions
from mixcore_api.service import Service


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = threads.FOR_REQUESTS
        with service.running():
            yield

    app = FastAPI(
        title="mixcore",
        summary="Train models with mixup and CutMix.",
        version=version("mixcore"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    settings, app.state.service = service.settings, service
    app.state.sessions = Sessions(
        settings.home / "sessions.json", service.users_secret, settings.public_url
    )
    app.add_middleware(RequestLimits)  # Inside the next, so a refused token takes no place.
    app.add_middleware(Authentication, service=service, sessions=app.state.sessions)
    problems.install(app)

    # `Authentication` checks the token. This only gives /docs its Authorize button.
    token = HTTPBearer(auto_error=False, description="`mixcore token` prints it.")
    refusal: dict[str, Any] = {
        "description": "A problem document, whose `detail` says what to do.",
        "content": {problems.MEDIA_TYPE: {"schema": problems.Problem.model_json_schema()}},
    }
    users = APIRouter(
        dependencies=[Depends(token), Depends(refuse_ignored)], responses={"4XX": refusal}
    )
    for routes in (jobs, outputs, inference, evaluations, studies, datasets, cluster, dashboard):
        extra = [serialize_writes()] if routes is studies else []
        users.include_router(routes.router, dependencies=extra)
    app.include_router(users)
    app.include_router(health.router)
    app.include_router(dashboard.public)
    app.mount("/static/vendor", GZipMiddleware(assets.VENDOR, compresslevel=5))
    app.mount("/static", GZipMiddleware(assets.OWN))
    app.include_router(internal.router, include_in_schema=False)
    return app
