import re
import signal
import subprocess
import sys

import pytest

import mixcore
from mixcore.cli.local_service.processes import LocalService
from mixcore.errors import ServiceError
from support.cluster import Cluster, alive, until


def command(*arguments, **options):
    line = [sys.executable, "-m", "mixcore", *arguments]
    return subprocess.run(line, capture_output=True, text=True, **options)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, token="") as cluster:
        yield cluster


def test_the_demo_trains_digits(cluster):
    done = command("demo", env=cluster.env, check=True)
    assert float(re.search(r"accuracy: ([\d.]+)%", done.stdout)[1]) >= 95
    assert not (cluster.folder / "home").exists()


def test_tokens_are_made_once_and_kept_private(cluster):
    users, again, workers = (
        command("token", *flag, env=cluster.env).stdout for flag in ([], [], ["--worker"])
    )
    assert users == again != workers
    assert (cluster.folder / "home/token").stat().st_mode & 0o077 == 0


def test_a_bad_setting_is_one_line(cluster):
    done = command("serve", "--port", "0", env=cluster.env)
    assert done.returncode == 2
    assert re.fullmatch(r"Error: MIXCORE_PORT: .*\n", done.stderr)


def test_killing_serve_leaves_no_process(cluster):
    serve = cluster.mixcore("serve", "serve")
    until(lambda: "offers" in cluster.log("serve"), "the worker")
    family = cluster.family()
    serve.send_signal(signal.SIGKILL)
    until(lambda: not any(map(alive, family)), "every process to end", timeout=20)
    assert not re.search("Traceback|leak", cluster.log("serve"))


def test_a_process_that_is_killed_at_every_start_is_given_up_on(cluster):
    (cluster.folder / "doomed.py").write_text("import signal; signal.raise_signal(signal.SIGKILL)")
    service = LocalService(cluster.env | {"PYTHONPATH": str(cluster.folder)}, modules=["doomed"])
    with service, pytest.raises(ServiceError, match="keeps ending with: Killed"):
        until(service.check, timeout=20)


def test_a_worker_with_the_wrong_token_says_how_to_get_the_right_one(cluster):
    cluster.start_api()
    done = command("worker", env=cluster.env | {"MIXCORE_WORKER_TOKEN": "wrong"})
    assert done.returncode == 1
    assert "mixcore token --worker" in done.stderr


def test_the_client_and_the_supervisor_load_no_torch():
    code = (
        "import sys, mixcore.cli.commands.demo, mixcore.cli.commands.predict, mixcore.data.inputs"
    )
    code += ", mixcore.cli.commands.listings, mixcore.cli.commands.doctor; mixcore.Client"
    code += "; import mixcore_worker.api_client; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_public_names():
    assert [getattr(mixcore, name).__name__ for name in mixcore.__all__] == [
        "Client",
        "JobSpec",
        "MixcoreError",
        "Mixer",
        "StudySpec",
        "load",
    ]
