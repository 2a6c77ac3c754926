"""The real app on a real SQLite file. The tests play the workers, over the real protocol."""

import socket
import time
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from mixcore.runtime.settings import Settings
from mixcore.schemas.messages import RELEASE
from mixcore_api.app import create_app
from mixcore_api.cluster.leases import PRODUCTS
from mixcore_api.scheduler.dispatcher import dispatch
from mixcore_api.service import Service

CONTENTS = {
    "task": "classification",
    "classes": ["a", "b"],
    "fingerprint": "f00d",
    "splits": {"train": 10},
    "report": {"counts": {"train": {"a": 5, "b": 5}}, "skipped": 0, "unreadable": {}},
}
HARDWARE = {"device": "cpu", "devices": 1, "backend": "gloo", "threads": 1, "torch": "2"}


class Api:
    def __init__(self, settings):
        self.settings = settings
        self.start()

    def start(self):
        self.service = Service(self.settings)
        self._running = ExitStack()
        headers = {"Authorization": "Bearer users"}
        self.http = self._running.enter_context(
            TestClient(create_app(self.service), headers=headers)
        )

    def stop(self):
        self._running.close()

    def dispatch(self):
        """Run a round now, so that a test can assert what did not start."""
        dispatch(self.service.database, self.service.registry)

    def submit(self, **spec):
        response = self.http.post("/v1/jobs", json={"dataset": "digits"} | spec)
        assert response.status_code == 201, response.text
        self.dispatch()
        return response.json()["id"]

    def job(self, id, part=""):
        return self.http.get(f"/v1/jobs/{id}{part}").json()

    def state(self, id):
        return self.job(id)["state"]

    def control(self, id, action, **body):
        response = self.http.post(f"/v1/jobs/{id}/{action}", json=body or None)
        self.dispatch()
        return response

    def start_import(self, name="digits", **body):
        response = self.http.post("/v1/datasets", json={"name": name} | body)
        assert response.status_code == 202, response.text
        self.dispatch()
        return response.json()["id"]

    def worker(self, id="w1", devices=2, kind="cpu", **heartbeat):
        worker = Worker(self, {"id": id, "host": "h", "kind": kind, "devices": [kind] * devices})
        worker.beat(**heartbeat)
        return worker


class Worker:
    def __init__(self, api, info):
        self.api, self.info = api, {"release": RELEASE, "shares_storage": True} | info
        self.held = {}

    def post(self, path, body):
        headers = {"Authorization": "Bearer workers"}
        return self.api.http.post(f"/internal/{path}", json=body, headers=headers)

    def beat(self, **extra):
        holdings = [holding.message() for holding in self.held.values()]
        response = self.post("heartbeat", {"worker": self.info, "holdings": holdings} | extra)
        assert response.status_code == 200, response.text
        self.api.dispatch()
        return dict(zip(self.held, response.json()["orders"], strict=True))

    def claim(self, id, attempt=1):
        return self.post("claim", {"worker": self.info["id"], "id": id, "attempt": attempt})

    def take(self, id, attempt=1):
        response = self.claim(id, attempt)
        assert response.status_code == 200, response.text
        holding = self.held[id, attempt] = Holding(self, id, attempt, response.json()["work"])
        self.beat()
        return holding


class Holding:
    def __init__(self, worker, id, attempt, work):
        self.worker, self.id, self.attempt, self.work = worker, id, attempt, work
        self.acknowledged, self.reports = 0, []
        self.folder = worker.api.settings.files.attempt(id, attempt)
        self.folder.mkdir(parents=True, exist_ok=True)

    def message(self):
        return {name: getattr(self, name) for name in ("id", "attempt", "acknowledged", "reports")}

    def send(self, *reports, answer_lost=False):
        """Report in a heartbeat, and return the order."""
        self.reports += reports
        order = self.worker.beat()[self.id, self.attempt]
        if not answer_lost:
            self.acknowledged, self.reports = self.acknowledged + len(self.reports), []
            if order == "stop":
                del self.worker.held[self.id, self.attempt]
        return order

    def start(self, step=0, **resolved):
        spec = self.work["spec"] | {"devices": self.work["world_size"]} | resolved
        return self.send({"kind": "started", "spec": spec, "hardware": HARDWARE, "step": step})

    def measure(self, *steps, kind="step", **options):
        rows = [{"kind": kind, "step": step, "row": {"step": step}} for step in steps]
        return self.send(*rows, **options)

    def progress(self, step):
        progress = {"epoch": 1, "epochs": 2, "step": step, "steps": 9, "samples_per_second": 50}
        return self.send({"kind": "progressed", "progress": progress | {"eta_seconds": 3}})

    def checkpoint(self, step):
        file = self.folder / f"checkpoint-{step}-0badcafe.safetensors"
        file.touch()
        self.send({"kind": "checkpointed", "file": file.name})
        return file

    def end(self, outcome="succeeded", **fields):
        """A success leaves, empty, each file that it must have and that the test did not write."""
        if outcome == "succeeded" and self.folder.exists():
            for file in (self.folder / name for name in PRODUCTS[self.work["kind"]]):
                file.parent.mkdir(exist_ok=True)
                file.open("a").close()
        result = CONTENTS if self.work["kind"] == "import" else {"val_accuracy": 0.9}
        return self.send({"kind": "ended", "outcome": outcome, "result": result} | fields)


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "data" / "pets").mkdir(parents=True)
    return Settings(
        home=tmp_path / "home",
        storage=tmp_path / "storage",
        import_roots=[tmp_path / "data"],
        token="users",
        worker_token="workers",
        broker_url=None,
    )


@pytest.fixture
def api(settings):
    api = Api(settings)
    yield api
    api.stop()


@pytest.fixture
def worker(api):
    """A worker with two CPU devices, which has imported `digits`."""
    worker = api.worker()
    worker.take(api.start_import()).end()
    return worker


@pytest.fixture
def eventually():
    def wait(condition, seconds=10):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.02)
        return result

    return wait


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
