"""The pages for a browser, and signing in and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import Field
from pydantic_core import to_json

from mixcore.schemas.job import Input
from mixcore.schemas.measures import scores, words
from mixcore.schemas.responses import Record
from mixcore.schemas.tasks import TASKS, rules_of
from mixcore_api.http.dashboard import assets
from mixcore_api.http.sessions import SESSION_SECONDS, Sessions, cookie_name

router = APIRouter(tags=["dashboard"])
public = APIRouter(include_in_schema=False)


class SignInLink(Record):
    url: str


class SignIn(Input):
    secret: Annotated[str, Field(max_length=4096)]
    """A link's code, or the token."""


class TicketRequest(Input):
    url: Annotated[str, Field(max_length=4096)]
    """A path from the API's root, with its query."""


async def _origin(request: Request) -> str:
    origin = request.headers.get("origin", "")
    named = re.fullmatch(r"https?://([\w.-]{1,253}|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", origin)
    if not named or request.headers.get("sec-fetch-site") in ("same-site", "cross-site"):
        raise HTTPException(403, "Sign in and out from the dashboard's own page")
    return origin


async def _sessions(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


Origin = Annotated[str, Depends(_origin)]
AppSessions = Annotated[Sessions, Depends(_sessions)]


@router.post("/v1/sign-in-links", status_code=201)
def make_sign_in_link(sessions: AppSessions, request: Request) -> SignInLink:
    """A link that signs one browser in to the dashboard, within ten minutes."""
    return SignInLink(url=sessions.link(str(request.base_url)))


@public.get("/session")
async def get_session(
    sessions: AppSessions, request: Request, response: Response
) -> dict[str, bool]:
    response.headers["Cache-Control"] = "no-store"
    return {"signed_in": bool(sessions.of(request.headers))}


@public.post("/session")
def sign_in(
    sessions: AppSessions, body: SignIn, request: Request, origin: Origin, response: Response
) -> dict[str, str]:
    if not (opened := sessions.open(body.secret.strip(), request.headers)):
        raise HTTPException(401, "That is neither the token nor the code of an unused link")
    cookie, key = opened
    response.set_cookie(
        cookie_name(origin),
        cookie,
        max_age=SESSION_SECONDS,
        secure=origin.startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return {"key": key}


@public.post("/session/tickets")
async def make_ticket(
    sessions: AppSessions, body: TicketRequest, request: Request
) -> dict[str, str]:
    if not (session := sessions.of(request.headers)):
        raise HTTPException(403, "Tickets are for the dashboard. The token needs none")
    return {"ticket": sessions.ticket(session, body.url)}


@public.delete("/session", status_code=204)
def sign_out(sessions: AppSessions, request: Request, origin: Origin, response: Response) -> None:
    sessions.close(request.headers)
    response.delete_cookie(cookie_name(origin), secure=origin.startswith("https:"))


@public.api_route("/", methods=["GET", "HEAD"])
@public.api_route("/docs", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    name = "docs.html" if request.url.path.endswith("/docs") else "index.html"
    return await assets.OWN.get_response(name, request.scope)


@public.get("/static/tasks.js")
def get_tasks() -> Response:
    """What the tasks' rules say, as a module for the pages to import."""
    methods = {task: rules_of(task).method for task in TASKS}
    facts = to_json({"scores": [*scores().values()], "words": words(), "methods": methods})
    return Response(b"export default %s;" % facts, 200, assets.HEADERS, "text/javascript")
