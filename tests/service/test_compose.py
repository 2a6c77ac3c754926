"""`docker compose up`, for real. Where PyTorch's index is out of reach, set MIXCORE_TORCH=pypi."""

import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from mixcore.cli.local_service.processes import free_port
from mixcore.client import Client
from support.cluster import until
from support.faults import INTERVAL, SPEC, Outcome, between_checkpoints, write_bands
from support.tones import write_tones

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
TORCH = os.environ.get("MIXCORE_TORCH") or "cpu"
MAIN, GPU, WORKER = "docker-compose.yml", "docker-compose.gpu.yml", "docker-compose.worker.yml"
PASSED = {
    "NCCL_P2P_DISABLE": "1",
    "HF_TOKEN": "a-token",
    "CUDA_VISIBLE_DEVICES": "3",
    "no_proxy": "*",
}


def output(*command, env=None):
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def works(*command):
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


def compose_program():
    for program in (["docker", "compose"], ["docker-compose"]):
        if works(*program, "version"):
            return program
    pytest.skip("needs Compose")


class Stack:
    def __init__(self, folder):
        self.name, self.port = f"mixcore-test-{secrets.token_hex(4)}", free_port()
        volumes = {"volumes": [f"{folder}:/data:ro"]}
        override = folder / "override.json"
        override.write_text(json.dumps({"services": {"api": volumes, "worker": volumes}}))
        self.command = [*compose_program(), "-f", ROOT / MAIN, "-f", override]

    def compose(self, *arguments):
        env = os.environ | {"MIXCORE_PORT": str(self.port), "MIXCORE_TOKEN": ""} | PASSED
        env["COMPOSE_PROJECT_NAME"] = self.name
        return output(*self.command, *arguments, env=env).strip()

    def inspect(self, service):
        return json.loads(output("docker", "inspect", *self.compose("ps", "-q", service).split()))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if not works("docker", "info"):
        pytest.skip("needs a Docker engine")
    folder = tmp_path_factory.mktemp("compose")
    write_bands(folder)
    folder.chmod(0o755)
    stack = Stack(folder)
    try:
        stack.compose("up", "--detach", "--build", "--scale", "worker=3")
        token = stack.compose("exec", "-T", "api", "mixcore", "token")
        with Client(f"http://127.0.0.1:{stack.port}", token) as stack.client:
            until(lambda: len(stack.client.workers()) == 3, "three workers")
            stack.client.import_dataset("bands", "bands")
            yield stack
    finally:
        stack.compose("down", "--volumes")
        images = [f"{stack.name}-{service}:{TORCH}" for service in ("api", "worker")]
        subprocess.run(["docker", "image", "rm", *images], capture_output=True)


@pytest.mark.parametrize(
    ("files", "chosen", "expected"),
    [
        ([MAIN], "", {"api": ("cpu", "cpu"), "worker": ("cpu", "cpu")}),
        ([MAIN], "pypi", {"api": ("pypi", "pypi"), "worker": ("pypi", "pypi")}),
        ([MAIN, GPU], "", {"api": ("cpu", "cpu"), "worker": ("pypi", "cuda")}),
        ([MAIN, GPU], "cpu", {"api": ("cpu", "cpu"), "worker": ("pypi", "cuda")}),
        ([MAIN, GPU], "pypi", {"api": ("pypi", "pypi"), "worker": ("pypi", "cuda")}),
        ([WORKER], "", {"worker": ("pypi", "cuda")}),
        ([WORKER], "cpu", {"worker": ("pypi", "cuda")}),
    ],
)
def test_the_files_choose_a_torch_and_a_tag_for_each_service(files, chosen, expected, tmp_path):
    env = os.environ | {
        "COMPOSE_PROJECT_NAME": "trial",
        "MIXCORE_TORCH": chosen,
        "MIXCORE_URL": "http://api:8000",
        "MIXCORE_BROKER_URL": "redis://redis:6379/0",
        "MIXCORE_WORKER_TOKEN": "a-token",
        "MIXCORE_STORAGE": str(tmp_path),
    }
    options = [part for file in files for part in ("-f", ROOT / file)]
    services = yaml.safe_load(output(*compose_program(), *options, "config", env=env))["services"]
    assert {name for name in services if "build" in services[name]} == set(expected)
    for name, (torch, tag) in expected.items():
        assert services[name]["build"]["args"] == {"TORCH": torch}
        assert services[name]["image"] == f"trial-{name}:{tag}"


@pytest.mark.parametrize("service", ["api", "worker"])
def test_the_image_has_the_pinned_torch_of_the_chosen_kind(stack, service):
    freeze = stack.compose("exec", "-T", service, "pip", "list", "--format=freeze").lower()
    versions = dict(line.split("==") for line in freeze.splitlines())
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    for name in ("torch", "torchvision"):
        assert f"{name}=={versions[name].removesuffix('+cpu')}" in pins
    cuda = [name for name in versions if name.startswith(("nvidia", "cuda", "triton"))]
    assert bool(cuda) == (TORCH == "pypi")


def test_services_are_healthy_unprivileged_and_closed(stack):
    def containers():
        return [found for name in ("api", "redis", "worker") for found in stack.inspect(name)]

    until(lambda: all(c["State"]["Health"]["Status"] == "healthy" for c in containers()), "health")
    assert {container["Config"]["User"] for container in containers()} == {"mixcore", "1000"}
    bindings = [b for c in containers() for b in c["NetworkSettings"]["Ports"].values() if b]
    assert bindings == [[{"HostIp": "127.0.0.1", "HostPort": str(stack.port)}]]
    assert "NOAUTH" in stack.compose("exec", "-T", "redis", "redis-cli", "ping")
    logs = stack.compose("logs")
    assert "docker compose exec api mixcore token" in logs
    assert f"http://127.0.0.1:{stack.port}/#/sign-in?code=" in logs
    assert stack.client.http.headers["Authorization"].split()[1] not in logs


def test_the_worker_gets_the_shells_variables_and_can_load_infinibands_library(stack):
    lines = stack.compose("exec", "-T", "worker", "env").splitlines()
    assert {f"{name}={value}" for name, value in PASSED.items()} <= set(lines)
    assert not any(line.startswith("NCCL_SOCKET_IFNAME") for line in lines)
    load = "import ctypes; print(ctypes.CDLL('libibverbs.so.1').ibv_get_device_list.__name__)"
    assert stack.compose("exec", "-T", "worker", "python", "-c", load) == "ibv_get_device_list"


def test_two_ranks_share_memory_inside_a_container(stack):
    assert stack.client.wait(stack.client.submit(SPEC, devices=2).id).state == "succeeded"


def test_sounds_go_from_an_upload_to_a_prediction_and_the_dashboard_is_served(stack, tmp_path):
    client, folder = stack.client, write_tones(tmp_path / "tones")
    client.upload_dataset("tones", folder)
    job = client.wait(client.submit(dataset="tones", batch_size=16, threads=1).id)
    assert {row.label for row in client.predict(job.id, folder / "low")} == {"low"}
    assert client.download(job.id, tmp_path, "model.onnx").stat().st_size > 100_000
    assert "<html" in client.http.get("/").text


def test_the_image_can_compile(stack):
    job = stack.client.submit(SPEC, compile=True, epochs=1, devices=1)
    assert stack.client.wait(job.id).state == "succeeded"


def test_a_job_across_workers_survives_one_being_cut_off_and_coming_back(stack, tmp_path):
    client = stack.client
    spec = SPEC | {"devices": len(client.workers()[0].devices) + 1, "epochs": 60}
    expected = Outcome.of(client, client.submit(spec).id, tmp_path)
    id = client.submit(spec).id
    step = between_checkpoints(client, id)
    # The worker with the most ranks has the leading one, which writes the files.
    hosts = {w.host: sum(device.job == id for device in w.devices) for w in client.workers()}
    assert sorted(hosts.values()) == [0, 1, spec["devices"] - 1]
    lost, network = max(hosts, key=hosts.get), f"{stack.name}_default"
    output("docker", "network", "disconnect", network, lost)
    until(lambda: client.job(id).resumed_from_step, "the job to start elsewhere")
    output("docker", "network", "connect", network, lost)
    until(lambda: len(client.workers()) == 3, "the lost worker to return")
    Outcome.of(client, id, tmp_path).assert_same(expected)
    assert client.job(id).resumed_from_step >= step - INTERVAL
    # Only the forkserver is left: its ranks have the same command line.
    until(lambda: output("docker", "top", lost).count("multiprocessing.forkserver") == 1)
