"""The service as real processes on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil

from mixcore.cli.local_service.processes import free_port
from mixcore.client import Client
from mixcore.runtime.storage import Storage

TOKEN = "users-token"
REDIS_PASSWORD = "broker-password"


def until(condition, what="the condition", timeout=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.02)
    return value


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Cluster:
    def __init__(self, folder, redis=False, **settings):
        self.folder, self.data = folder, folder / "data"
        self.data.mkdir(exist_ok=True)
        self.processes = {}
        port, self.redis_port = free_port(), free_port()
        settings = {
            "home": folder / "home",
            "port": port,
            "token": TOKEN,
            "interface": "lo",
        } | settings
        settings["import_roots"] = self.data
        if redis:
            settings["broker_url"] = f"redis://:{REDIS_PASSWORD}@127.0.0.1:{self.redis_port}"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("MIXCORE_")}
        self.env |= {f"MIXCORE_{name.upper()}": str(value) for name, value in settings.items()}
        self.url = f"http://127.0.0.1:{port}"
        self.client = Client(self.url, TOKEN)
        self.http = self.client.http
        if redis:
            self.start_redis()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill(*self.family())
        self.http.close()

    def start(self, name, *command, **env):
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(
                command, env=self.env | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self.processes[name]

    def mixcore(self, name, *arguments, **env):
        return self.start(name, sys.executable, "-m", "mixcore", *arguments, **env)

    def start_redis(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.redis_port), "--save", ""]
        self.start("redis", shutil.which("redis-server"), *options, "--requirepass", REDIS_PASSWORD)

    def start_api(self):
        self.mixcore("api", "api")
        until(lambda: self._answers("/healthz"), "the API")

    def start_worker(self, name="worker", devices=3):
        self.mixcore(name, "worker", "--cpu-devices", str(devices))

    def wait_for_workers(self, count=1):
        until(lambda: self._answers("/readyz") and len(self.client.workers()) >= count, "workers")

    def family(self, *names):
        """The named processes, or all of them, with their descendants."""
        found = []
        for name in names or self.processes:
            with suppress(psutil.NoSuchProcess):
                found += [self.processes[name], *self.processes[name].children(recursive=True)]
        return list(filter(alive, found))

    def ranks(self, worker="worker"):
        """The children of the worker's forkserver."""
        children = self.processes[worker].children()
        return [rank for child in children for rank in child.children() if alive(rank)]

    def send(self, process, number):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)

    def kill(self, *processes):
        for process in processes:
            self.send(process, signal.SIGKILL)
        until(lambda: not any(map(alive, processes)), "the processes to die")

    def reach(self, id, step):
        """The job, once it is running and has taken `step` steps."""

        def far_enough():
            job = self.client.job(id)
            assert job.state in ("queued", "running"), job
            return job.state == "running" and job.progress and job.progress.step >= step and job

        return until(far_enough, f"step {step}")

    def attempt(self, id):
        return Storage(self.folder / "home/storage").attempt(id, 1)

    def model(self, id):
        self.client.download(id, path := self.folder / f"{id}.safetensors")
        return path

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _answers(self, path):
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success
