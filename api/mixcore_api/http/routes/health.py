"""Whether the service is up. These need no token."""

from fastapi import APIRouter, HTTPException

from mixcore_api.http.routes.parameters import Api

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The API is up."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"description": "No worker is up."}})
async def ready(api: Api) -> dict[str, str]:
    """A worker is up too."""
    if not api.registry.available():
        raise HTTPException(503, "No worker is up")
    return {"status": "ok"}
