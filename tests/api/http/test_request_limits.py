import asyncio

import httpx
import pytest

from mixcore_api import limits


@pytest.mark.parametrize("call", [("PUT", "/v1/datasets/pets"), ("POST", "/v1/jobs")])
def test_a_silent_sender_holds_its_place_only_for_a_while(api, monkeypatch, call):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 1)
    monkeypatch.setitem(limits.OPEN, "uploads", 1)

    async def silent():
        yield b"{"
        await asyncio.Event().wait()

    async def answers():
        transport = httpx.ASGITransport(api.http.app)
        async with httpx.AsyncClient(
            transport=transport, base_url="http://api", headers=api.http.headers
        ) as http:
            both = await asyncio.gather(*(http.request(*call, content=silent()) for _ in range(2)))
            return [*both, await http.put("/v1/datasets/pets", content=b"archive")]

    assert [answer.status_code for answer in asyncio.run(answers())] == [408, 429, 202]


def test_workers_and_health_checks_need_no_place(api, monkeypatch):
    monkeypatch.setitem(limits.OPEN, "requests", 0)
    api.worker()
    assert api.http.get("/healthz").status_code == api.http.get("/readyz").status_code == 200
    refused = api.http.get("/v1/jobs")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
