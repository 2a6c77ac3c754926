import time
from urllib.parse import urlsplit

import pytest
from fastapi.testclient import TestClient

from mixcore_api.dashboard import sessions

OWN = "http://localhost:8000"
SPEC = {"dataset": "digits"}


def browser(api, url=OWN):
    return TestClient(api.http.app, base_url=url)


def code(api):
    return api.http.post("/v1/sign-in-links").json()["url"].rpartition("=")[2]


def sign_in(client, secret, origin=OWN, **headers):
    return client.post("/session", json={"secret": secret}, headers={"Origin": origin} | headers)


@pytest.fixture
def user(api):
    client = browser(api)
    assert sign_in(client, code(api)).status_code == 204
    return client


def test_a_link_works_once_and_gives_a_cookie_that_is_not_the_token(api, settings):
    url = urlsplit(api.http.post("/v1/sign-in-links").json()["url"])
    assert (url.netloc, url.path, url.query) == ("testserver", "/", "")
    client, secret = browser(api), url.fragment.rpartition("=")[2]
    assert client.get("/session").json() == {"signed_in": False}
    cookie = sign_in(client, secret).headers["set-cookie"]
    assert all(part in cookie for part in ("mixcore-8000=", "HttpOnly", "SameSite=strict"))
    assert not any(part in cookie for part in ("users", secret, "Secure"))
    jobs = client.get("/v1/jobs")
    assert (jobs.status_code, jobs.headers["cache-control"]) == (200, "no-store")
    assert client.cookies["mixcore-8000"] not in (settings.home / "sessions.json").read_text()
    assert sign_in(browser(api), secret).status_code == 401


@pytest.mark.parametrize(
    ("secret", "status"), [(" users\n", 204), ("workers", 401), ("", 401), ("é", 401)]
)
def test_only_the_users_token_can_be_pasted(api, secret, status):
    assert sign_in(browser(api), secret).status_code == status


def test_codes_and_sessions_expire(api, user, monkeypatch):
    secret, now = code(api), time.time()
    monkeypatch.setattr(time, "time", lambda: now + sessions.LINK_SECONDS + 1)
    assert sign_in(browser(api), secret).status_code == 401
    cookie = {"Cookie": f"mixcore-8000={user.cookies['mixcore-8000']}"}
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == 200
    monkeypatch.setattr(time, "time", lambda: now + sessions.SESSION_SECONDS + 1)
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == 401


@pytest.mark.parametrize(
    "origin", [None, "null", "http://localhost:3000", "https://localhost:8000", "http://localhost"]
)
def test_a_cookie_writes_only_from_the_page_that_signed_in(user, origin):
    headers = {"Origin": origin} if origin else {}
    assert user.post("/v1/jobs", json=SPEC, headers=headers).status_code == 403
    assert user.put("/v1/datasets/pets", content=b"x", headers=headers).status_code == 403
    assert user.delete("/session", headers=headers).status_code == 403
    assert user.get("/v1/jobs").json()["items"] == []
    assert user.post("/v1/jobs", json=SPEC, headers={"Origin": OWN}).status_code == 201


def test_a_page_on_another_port_can_neither_read_nor_sign_in(api, user):
    elsewhere = {"Sec-Fetch-Site": "same-site"}
    assert user.get("/v1/jobs", headers=elsewhere).status_code == 403
    assert sign_in(browser(api), "users", "http://localhost:3000", **elsewhere).status_code == 403


def test_a_tls_proxy_may_change_the_host_and_add_its_own_password(api):
    public = "https://train.example"
    cookie = sign_in(browser(api, "http://api:8000"), "users", public).headers["set-cookie"]
    assert "Secure" in cookie
    headers = {"Cookie": cookie.partition(";")[0], "Origin": public, "Authorization": "Basic eA=="}
    proxy = browser(api, "http://api:8000")
    assert proxy.post("/v1/jobs", json=SPEC, headers=headers).status_code == 201


def test_a_token_is_judged_alone(api, user):
    elsewhere = {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "cross-site"}
    assert api.http.post("/v1/jobs", json=SPEC, headers=elsewhere).status_code == 201
    assert user.get("/v1/jobs", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_a_session_makes_no_links_and_is_no_worker(user):
    for path in ("/v1/sign-in-links", "/internal/claim"):
        assert user.post(path, json={}, headers={"Origin": OWN}).status_code == 401


def test_signing_out_voids_the_cookie(api, user):
    cookie = {"Cookie": f"mixcore-8000={user.cookies['mixcore-8000']}"}
    assert user.delete("/session", headers={"Origin": OWN}).status_code == 204
    assert not user.cookies
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == 401


@pytest.mark.parametrize(("token", "status"), [("users", 200), ("changed", 401)])
def test_a_session_outlasts_a_restart_but_not_its_token(api, user, token, status):
    cookie = {"Cookie": f"mixcore-9000=other; mixcore-8000={user.cookies['mixcore-8000']}"}
    api.stop()
    api.settings = type(api.settings)(**dict(api.settings) | {"token": token})
    api.start()
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == status


def test_links_lead_to_the_public_url(api, settings):
    settings.public_url = "http://127.0.0.1:9000/"
    api.stop()
    api.start()
    link = api.http.post("/v1/sign-in-links").json()["url"]
    assert link.startswith("http://127.0.0.1:9000/#/sign-in?code=")
