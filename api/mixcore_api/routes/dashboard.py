"""The pages for a browser, and signing in and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import Field

from mixcore.records import Record
from mixcore.spec import Input
from mixcore_api.dashboard import assets
from mixcore_api.dashboard.sessions import SESSION_SECONDS, cookie_name
from mixcore_api.routes.parameters import Api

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


Origin = Annotated[str, Depends(_origin)]


@router.post("/v1/sign-in-links", status_code=201)
def make_sign_in_link(api: Api, request: Request) -> SignInLink:
    """A link that signs one browser in to the dashboard, within ten minutes."""
    return SignInLink(url=api.sessions.link(str(request.base_url)))


@public.get("/session")
async def get_session(api: Api, request: Request, response: Response) -> dict[str, bool]:
    response.headers["Cache-Control"] = "no-store"
    return {"signed_in": bool(api.sessions.of(request.headers))}


@public.post("/session")
def sign_in(api: Api, body: SignIn, origin: Origin, response: Response) -> dict[str, str]:
    if not (opened := api.sessions.open(body.secret.strip())):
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
async def make_ticket(api: Api, body: TicketRequest, request: Request) -> dict[str, str]:
    if not (session := api.sessions.of(request.headers)):
        raise HTTPException(403, "Tickets are for the dashboard. The token needs none")
    return {"ticket": api.sessions.ticket(session, body.url)}


@public.delete("/session", status_code=204)
def sign_out(api: Api, request: Request, origin: Origin, response: Response) -> None:
    api.sessions.close(request.headers)
    response.delete_cookie(cookie_name(origin), secure=origin.startswith("https:"))


@public.api_route("/", methods=["GET", "HEAD"])
def get_dashboard(request: Request) -> Response:
    return assets.serve("index.html", request.headers)


@public.api_route("/docs", methods=["GET", "HEAD"])
def get_docs(request: Request) -> Response:
    return assets.serve("docs.html", request.headers)


@public.get("/static/{name:path}")
def get_asset(request: Request, name: str) -> Response:
    return assets.serve(name, request.headers)
