"""Turns every error into an RFC 9457 problem document."""

import errno
import logging
import sqlite3
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.requests import ClientDisconnect

from mixcore.schemas.validation import explain, summary
from mixcore_api.errors import Busy, Invalid, Refusal

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: dict[str, str] | None = Field(None, description="In a 422: the message for each field.")


def problem(
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    errors: dict[str, str] | None = None,
) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors)
    return Response(body.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


def too_large(method: str, limit: int) -> Response:
    # Only a dataset is PUT, and only its limit is a setting.
    cure = "Import it by path, or raise MIXCORE_UPLOAD_LIMIT." if method == "PUT" else "Send less."
    return problem(413, f"The body is over the limit of {limit:,} bytes. {cure}")


def busy(error: Busy) -> Response:
    return problem(error.status, str(error), {"Retry-After": "5"})


def install(app: FastAPI) -> None:
    expected = (Refusal, RequestValidationError, HTTPException, ClientDisconnect, OperationalError)
    for kind in (*expected, FileNotFoundError, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case Invalid() if _is_about_storage(request, error):
            return _damaged(error)
        case FileNotFoundError():
            return _damaged(error)
        case Invalid():
            return _invalid({error.field: str(error)})
        case RequestValidationError():
            return _invalid(explain(error.errors()))
        case Busy():
            return busy(error)
        case Refusal():
            return problem(error.status, str(error))
        case HTTPException(status_code=404 | 405):
            detail = f"There is no {request.method} at this path. /docs lists the endpoints."
            return problem(error.status_code, detail, error.headers)
        case HTTPException(status_code=413):
            return too_large(request.method, request.scope[MAX_BODY_SIZE_SCOPE_KEY])
        case HTTPException():
            return problem(error.status_code, f"{error.detail.rstrip('.')}.", error.headers)
        case ClientDisconnect():
            return problem(400, "The connection closed before the body was whole.")
        case (
            OperationalError(orig=sqlite3.Error(sqlite_errorcode=sqlite3.SQLITE_FULL))
            | OSError(errno=errno.ENOSPC | errno.EDQUOT)
        ):
            return problem(507, "The API's disk is full, so nothing was stored. Free some space.")
        case OperationalError():
            log.error("The database failed: %s", error.orig)
            return problem(503, f"The database failed ({error.orig}). Check the API's disk.")
    # uvicorn drops the connection after this, and a client that reused it would get a reset.
    closing = {"Connection": "close"}
    return problem(500, "The API failed unexpectedly. Its log has the traceback.", closing)


def _is_about_storage(request: Request, error: Invalid) -> bool:
    """Whether `error` blames a stored file, whose path the server chose and not the user."""
    stored = request.app.state.service.settings.files.folder("")
    return error.field != "path" and str(stored) in str(error)


def _damaged(error: Exception) -> Response:
    log.error("A stored file cannot be used: %s", error)
    return problem(500, "A file in the service's storage is missing or damaged. Its log names it.")


def _invalid(messages: dict[str, str]) -> Response:
    return problem(422, summary(messages), errors=messages)
