"""The client that the commands stand on, over a network that fails."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from mixcore import Client, MixcoreError
from mixcore.cli.local_service.session import CliSession
from support.cluster import TOKEN


@contextmanager
def proxy(service, passed):
    """A client behind a relay. `passed(answer)` is what gets through before a cut, or None."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            address = service.http.base_url.host, service.http.base_url.port
            with socket.create_connection(address) as api, suppress(OSError):
                threading.Thread(target=self.forward, args=(api,), daemon=True).start()
                while answer := api.recv(1 << 16):
                    part = passed(answer)
                    self.request.sendall(answer if part is None else part)
                    if part is not None:
                        return

        def forward(self, api):
            with suppress(OSError):
                while request := self.request.recv(1 << 16):
                    api.sendall(request)
                api.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with Client(f"http://127.0.0.1:{server.server_address[1]}", TOKEN) as client:
                yield client
        finally:
            server.shutdown()


def test_a_retry_never_submits_twice(service):
    gateway = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    faults = [b"", gateway]
    with proxy(service, lambda _: faults.pop(0) if faults else None) as client:
        job = client.submit(dataset="digits", epochs=1, tags=["once"])
        assert not faults
        assert [it.id for it in client.jobs(tag="once")] == [job.id]

        faults.append(b"")
        base = {"dataset": "digits", "epochs": 1}
        client.cancel_study(client.study(base=base, name="once", seeds=1).id)
        assert [it.spec.get("name") for it in client.studies()].count("once") == 1


def test_events_go_on_after_a_cut_with_no_gap_and_no_repeat(service):
    cuts = []

    def cut_inside_an_event(answer):
        if len(cuts) < 3 and (at := answer.find(b"event: epoch")) >= 0:
            cuts.append(at)
            return answer[: at + 30]
        return None

    id = service.client.submit(dataset="digits", epochs=2).id
    with proxy(service, cut_inside_an_event) as client:
        live = [event for event in client.events(id) if event.id]
    assert len(cuts) == 3
    assert live == list(service.client.events(id))
    assert live[-1].data["state"] == "succeeded"
    assert list(service.client.events(id, after=live[2].id)) == live[3:]
    assert list(service.client.events(id, after=live[-1].id)) == []


def test_a_study_takes_a_jobs_fields_on_top_of_its_base(service):
    client, spec = service.client, {"base": {"dataset": "digits", "epochs": 9}, "seeds": 1}
    study = client.cancel_study(client.study(spec, epochs=1, name="flat").id)
    assert (study.spec["name"], study.spec["base"]) == ("flat", {"dataset": "digits", "epochs": 1})
    plan = client.estimate_study(dataset="digits", epochs=1, seeds=2, arms=[{"dropout": 0.1}])
    assert plan.estimate.jobs == 4


def test_a_url_without_its_scheme_is_named():
    with pytest.raises(MixcoreError, match="must start with http"):
        Client("localhost:1", TOKEN)


def test_an_id_is_found_without_listing_the_others(service):
    job = service.client.cancel(service.client.submit(dataset="digits", epochs=99).id)
    study = service.client.study(dataset="digits", epochs=1, seeds=1)
    service.client.cancel_study(study.id)
    listed = []

    def note(response):
        response.read()
        listed.extend(item["id"] for item in response.json()["items"])

    with Client(service.url, TOKEN) as client:
        client.http.event_hooks["response"] = [note]
        session = CliSession(client)
        assert session.find(study.id).id == session.study(study.id[:5]).id == study.id
        assert session.job(job.id[:6].upper()).id == job.id
        for unknown in ("0" * 16, job.id + "0"):
            with pytest.raises(MixcoreError, match="No job or study"):
                session.find(unknown)
    assert set(listed) == {job.id, study.id}


def test_a_busy_service_is_asked_again(service):
    busy = [b"HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"]
    with proxy(service, lambda _: busy.pop() if busy else None) as client:
        assert client.estimate_study(dataset="digits", seeds=1).estimate.jobs > 1
    assert not busy
