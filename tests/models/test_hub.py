"""The hub's real client, against a server on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
from safetensors.torch import save

from mixcore.cli.local_service.processes import free_port
from support.cluster import Cluster, until

MODEL = "test_resnet.r160_in1k"
CREATE = f"""
import json, time
from mixcore.models import registry
from mixcore_worker.entry_points import explain

time.sleep = lambda seconds: None  # The client's own waits between its tries.
try:
    registry.create_model("{MODEL}", True)
except Exception as error:
    print(json.dumps(explain(error)))
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, weights = self.server.status, self.server.weights
        self.send_response(status)
        self.send_header("Content-Length", str(len(weights) if status == 200 else 0))
        if status == 200:
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(weights).hexdigest())
        self.end_headers()
        return weights if status == 200 else b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, server.weights = 200, save(timm.create_model(MODEL).state_dict())
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_CACHE": str(tmp_path / "hub/hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def create(env):
    run = subprocess.run([sys.executable, "-c", CREATE], env=os.environ | env, capture_output=True)
    assert run.stdout, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize(
    ("status", "outcome", "advice"),
    [(503, "fault", "HF_HUB_OFFLINE"), (401, "failed", "HF_TOKEN"), (404, "failed", "HF_ENDPOINT")],
)
def test_only_an_answer_that_may_pass_is_retried(hub, status, outcome, advice):
    hub.status = status
    found, message = create(hub.env)
    assert found == outcome
    assert str(status) in message
    assert advice in message


def test_a_hub_that_cannot_be_reached_is_retried(hub):
    outcome, message = create(hub.env | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    assert outcome == "fault"
    assert "could not be reached" in message


def test_an_offline_worker_without_the_weights_says_so_at_once(hub):
    outcome, message = create(hub.env | {"HF_HUB_OFFLINE": "1"})
    assert outcome == "failed"
    assert "HF_HUB_OFFLINE is set" in message


@pytest.mark.faults
def test_a_job_outlasts_an_outage_of_the_hub(hub, tmp_path):
    hub.status = 503
    with Cluster(tmp_path) as cluster:
        cluster.env |= hub.env
        cluster.start_worker()
        cluster.start_api()
        spec = {"model": MODEL, "pretrained": True, "image_size": 32, "train_limit": 64}
        client = cluster.client
        id = client.submit(spec, dataset="digits", epochs=1, threads=1).id
        until(lambda: (job := client.job(id)).attempt > 1 or job.error, "a retry", timeout=240)
        hub.status = 200
        assert client.wait(id).state == "succeeded"
