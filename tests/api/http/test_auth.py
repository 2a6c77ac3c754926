import time
from urllib.parse import urlsplit

import pytest
from fastapi.testclient import TestClient

from mixcore_api.http import sessions

OWN = "http://localhost:8000"
KEY = "Mixcore-Session-Key"
SPEC = {"dataset": "digits"}


def browser(api, url=OWN):
    return TestClient(api.http.app, base_url=url)


def code(api):
    return api.http.post("/v1/sign-in-links").json()["url"].rpartition("=")[2]


def sign_in(client, secret, origin=OWN, **headers):
    answer = client.post("/session", json={"secret": secret}, headers={"Origin": origin} | headers)
    if answer.is_success:
        client.headers[KEY] = answer.json()["key"]
    return answer


def cookie_of(user):
    return {"Cookie": f"mixcore-9000=other; mixcore-8000={user.cookies['mixcore-8000']}"}


def session_of(user):
    return cookie_of(user) | {KEY: user.headers[KEY]}


def ticket(user, url):
    return user.post("/session/tickets", json={"url": url}).json()["ticket"]


@pytest.fixture
def user(api):
    client = browser(api)
    assert sign_in(client, code(api)).status_code == 200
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
    stored = (settings.home / "sessions.json").read_text()
    assert client.cookies["mixcore-8000"] not in stored and client.headers[KEY] not in stored
    assert sign_in(browser(api), secret).status_code == 401


@pytest.mark.parametrize(
    ("secret", "status"), [(" users\n", 200), ("workers", 401), ("", 401), ("é", 401)]
)
def test_only_the_users_token_can_be_pasted(api, secret, status):
    assert sign_in(browser(api), secret).status_code == status


def test_codes_and_sessions_expire(api, user, monkeypatch):
    secret, now = code(api), time.time()
    monkeypatch.setattr(time, "time", lambda: now + sessions.LINK_SECONDS + 1)
    assert sign_in(browser(api), secret).status_code == 401
    cookie = session_of(user)
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == 200
    monkeypatch.setattr(time, "time", lambda: now + sessions.SESSION_SECONDS + 1)
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == 401


@pytest.mark.parametrize("key", ["none", "empty", "not ASCII", "the cookie", "another session's"])
def test_the_cookie_does_nothing_without_its_key(api, user, key):
    keys = {
        "empty": "",
        "not ASCII": b"\xe9",
        "the cookie": user.cookies["mixcore-8000"],
        "another session's": sign_in(browser(api), "users").json()["key"],
    }
    other = browser(api)
    other.headers = cookie_of(user) | {"Origin": OWN, "Sec-Fetch-Site": "same-origin"}
    other.headers.update({KEY: keys[key]} if key in keys else {})
    assert other.get("/v1/jobs").status_code == 401
    assert other.post("/v1/jobs", json=SPEC).status_code == 401
    assert other.put("/v1/datasets/pets", content=b"x").status_code == 401
    assert other.post("/session/tickets", json={"url": "/v1/jobs"}).status_code == 401
    assert other.post("/session", json={"secret": keys["the cookie"]}).status_code == 401
    assert other.get("/session").json() == {"signed_in": False}
    other.delete("/session")
    assert user.post("/v1/jobs", json=SPEC).status_code == 201


def test_the_key_does_nothing_without_its_cookie(api, user):
    assert browser(api).get("/v1/jobs", headers={KEY: user.headers[KEY]}).status_code == 401


def test_a_ticket_lets_its_own_cookie_read_one_address(api, user):
    link, cookie, other = browser(api), cookie_of(user), browser(api)
    mine = ticket(user, "/v1/jobs?tag=a b")
    url = f"/v1/jobs?tag=a%20b&ticket={mine}"
    assert link.get(url, headers=cookie).json()["items"] == []
    assert link.get(url).status_code == 401
    sign_in(other, "users")
    assert link.get(url, headers=cookie_of(other)).status_code == 401
    for elsewhere in ("/v1/jobs?", "/v1/jobs?tag=c&", "/v1/studies?tag=a%20b&"):
        assert link.get(f"{elsewhere}ticket={mine}", headers=cookie).status_code == 401
    assert link.get("/v1/jobs", headers=cookie | {KEY: mine}).status_code == 401
    write = f"/v1/jobs?ticket={ticket(user, '/v1/jobs')}"
    assert link.post(write, json=SPEC, headers=cookie).status_code == 401
    user.delete("/session", headers={"Origin": OWN})
    assert link.get(url, headers=cookie).status_code == 401


def test_a_page_on_another_port_cannot_sign_in(api):
    elsewhere = {"Sec-Fetch-Site": "same-site"}
    assert sign_in(browser(api), "users", "http://localhost:3000", **elsewhere).status_code == 403


def test_a_tls_proxy_may_change_the_host_and_add_its_own_password(api):
    public = "https://train.example"
    proxy = browser(api, "http://api:8000")
    cookie = sign_in(proxy, "users", public).headers["set-cookie"]
    assert "Secure" in cookie
    headers = {"Cookie": cookie.partition(";")[0], "Origin": public, "Authorization": "Basic eA=="}
    assert proxy.post("/v1/jobs", json=SPEC, headers=headers).status_code == 201


def test_a_token_is_judged_alone(api, user):
    elsewhere = {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "cross-site"}
    assert api.http.post("/v1/jobs", json=SPEC, headers=elsewhere).status_code == 201
    assert user.get("/v1/jobs", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_a_session_makes_no_links_and_is_no_worker(user):
    for path in ("/v1/sign-in-links", "/internal/claim"):
        assert user.post(path, json={}, headers={"Origin": OWN}).status_code == 401


def test_signing_out_voids_the_cookie(api, user):
    cookie = session_of(user)
    assert user.delete("/session", headers={"Origin": OWN}).status_code == 204
    assert not user.cookies
    assert browser(api).get("/v1/jobs", headers=cookie).status_code == 401


@pytest.mark.parametrize(("token", "status"), [("users", 200), ("changed", 401)])
def test_a_session_outlasts_a_restart_but_not_its_token(api, user, token, status):
    cookie = session_of(user)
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


def test_signing_in_again_keeps_the_links_of_open_tabs_working(api, user):
    link = f"/v1/jobs?ticket={ticket(user, '/v1/jobs')}"
    assert sign_in(user, code(api)).status_code == 200
    assert user.get(link, headers={KEY: ""}).status_code == 200
