import json
import subprocess
import sys

import pytest

from support.cluster import Cluster
from support.images import write_classes


class Shell:
    """Runs `mixcore` in a folder of its own."""

    def __init__(self, folder, env):
        self.folder, self.env, self.started = folder, env, []

    def start(self, *words, **env):
        line = [sys.executable, "-m", "mixcore", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(line, cwd=self.folder, env=self.env | env, **pipes))
        return self.started[-1]

    def __call__(self, *words, status=0, **env):
        process = self.start(*words, **env)
        out, err = process.communicate(timeout=200)
        assert process.returncode == status, err
        assert "Traceback" not in err and "\x1b" not in out + err
        return subprocess.CompletedProcess(words, status, out, err)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def close(self):
        for process in self.started:
            with process:
                process.kill()


@pytest.fixture
def mixcore(service, tmp_path):
    shell = Shell(tmp_path, service.env | {"MIXCORE_URL": service.url})
    yield shell
    shell.close()


@pytest.fixture
def alone(tmp_path):
    """With no service running."""
    with Cluster(tmp_path, cpu_devices=2) as cluster:
        shell = Shell(tmp_path, cluster.env)
        yield shell
        shell.close()


@pytest.fixture
def pets(tmp_path):
    return write_classes(tmp_path / "pets", {"cat": 20, "dog": 20})
