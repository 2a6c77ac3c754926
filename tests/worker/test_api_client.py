"""A real API, link and supervisor. The children only report what each test gives them."""

import multiprocessing
import signal
import threading

import pytest
import uvicorn

from mixcore.cli.local_service.processes import free_port
from mixcore.client import Client
from mixcore.runtime.settings import Settings
from mixcore.schemas import messages
from mixcore.schemas.messages import Ended, Importing, Measured
from mixcore.schemas.responses import ImportProgress
from mixcore_api import limits
from mixcore_api.app import create_app
from mixcore_api.scheduler import assignments, heartbeats
from mixcore_api.service import Service
from mixcore_worker import api_client, attempt
from mixcore_worker.machine import Machine
from mixcore_worker.supervisor import Supervisor
from support.cluster import until


class Rig:
    def __init__(self, client):
        self.client, self.children = client, {}

    def start_child(self, function, control, assignment, *_):
        ours, self.children[assignment.work.name] = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=signal.pause)
        process.start()
        return process, ours

    def begin(self, name):
        self.client.http.post(
            "/v1/datasets", json={"name": name, "path": "pets"}
        ).raise_for_status()

    def report(self, name, *reports):
        connection = until(lambda: self.children.get(name), f"the import of {name}")
        with open(connection.fileno(), "wb", closefd=False) as file:
            file.writelines(report.model_dump_json().encode() + b"\n" for report in reports)

    def dataset(self, name):
        return self.client.http.get(f"/v1/datasets/{name}").json()

    def error(self, name):
        return until(lambda: self.dataset(name)["error"], f"{name} to fail", timeout=20)

    def assert_goes_on(self, name):
        self.report(name, progress("later"))
        until(lambda: (self.dataset(name)["progress"] or {}).get("stage") == "later", timeout=20)


def progress(stage):
    return Importing(progress=ImportProgress(stage=stage, done=1))


@pytest.fixture
def rig(tmp_path, monkeypatch):
    (tmp_path / "pets").mkdir()
    settings = Settings(
        home=tmp_path / "home", port=free_port(), token="users", import_roots=[tmp_path]
    )
    config = uvicorn.Config(create_app(Service(settings)), port=settings.port, log_config=None)
    server = uvicorn.Server(config)
    supervisor = Supervisor(settings, machine := Machine(settings, [], []))
    threads = [threading.Thread(target=it, daemon=True) for it in (server.run, supervisor.run)]
    with Client(settings.url, "users") as client:
        rig = Rig(client)
        monkeypatch.setattr(attempt, "start_child", rig.start_child)
        monkeypatch.setattr(messages, "BROKER_SECONDS", 0)  # There is no consumer here.
        for thread in threads:
            thread.start()
        (worker := api_client.ApiClient(settings, machine, supervisor)).start()
        until(client.is_ready, "the worker")
        rig.begin("bystander")
        rig.report("bystander", progress("first"))
        yield rig
        supervisor.leave()
        threads[1].join()
        worker.finish()
    server.should_exit = True
    threads[0].join()


def test_a_report_over_the_apis_limit_fails_only_its_own_work(rig, monkeypatch):
    monkeypatch.setattr(limits, "WORKER_BODY_BYTES", 50_000)
    rig.begin("bad")
    rig.report("bad", progress("a"), Ended(outcome="succeeded", result={"classes": "x" * 60_000}))
    assert "413. The body is over the limit" in rig.error("bad")
    rig.assert_goes_on("bystander")


def test_reports_that_are_too_large_only_together_all_arrive(rig, monkeypatch):
    monkeypatch.setattr(limits, "WORKER_BODY_BYTES", 50_000)
    rig.report("bystander", *[Measured(kind="step", step=1, row={"x" * 20_000: 1})] * 9)
    rig.assert_goes_on("bystander")


def test_a_report_that_breaks_the_api_fails_only_its_own_work(rig, monkeypatch):
    receive = heartbeats.receive

    def breaking(tx, heartbeat):
        assert "poison" not in heartbeat.model_dump_json()
        return receive(tx, heartbeat)

    monkeypatch.setattr(heartbeats, "receive", breaking)
    rig.begin("bad")
    rig.report("bad", progress("a"), progress("poison"), progress("b"))
    assert "The API refused a report: 500." in rig.error("bad")
    rig.assert_goes_on("bystander")


def test_an_assignment_that_cannot_be_read_fails_only_its_own_work(rig, monkeypatch):
    assign = assignments.assign

    def unreadable(*arguments):
        assignment = assign(*arguments)
        assignment.work.name = None
        return assignment

    monkeypatch.setattr(assignments, "assign", unreadable)
    rig.begin("bad")
    assert "cannot read its assignment: work.import.name" in rig.error("bad")
    rig.assert_goes_on("bystander")


def test_an_assignment_that_cannot_be_made_fails_only_its_own_work(rig, monkeypatch):
    monkeypatch.setattr(assignments, "assign", lambda *_: 1 / 0)
    rig.begin("bad")
    assert "gave the worker no assignment: 500." in rig.error("bad")
    rig.assert_goes_on("bystander")
