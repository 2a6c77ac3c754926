import signal

import psutil

from mixcore.cli.local_service.processes import free_port
from support.cluster import alive, until


def test_nothing_starts_after_a_mistake_or_for_a_url_that_is_silent(alone, pets):
    alone("train", pets, "--prob", "2", status=2)
    assert not (alone.folder / "home").exists()
    silent = f"http://127.0.0.1:{free_port()}"
    assert "MIXCORE_URL" in alone("train", pets, status=3, MIXCORE_URL=silent).stderr
    assert "mixcore serve" in alone("train", pets, "--detach", status=3).stderr
    assert "mixcore watch" in alone("train", pets, "--detach", "-o", "model", status=2).stderr
    assert not (alone.folder / "home/mixcore.db").exists()


def test_a_private_run_survives_ctrl_c_and_serves_later_commands(alone, pets):
    train = alone.start("train", pets, "--epochs", "400", "--batch-size", "36")
    until(lambda: (train.stderr.readline() or "ended").startswith(("Epoch", "ended")), "a step")
    family = psutil.Process(train.pid).children(recursive=True)
    [job] = alone.json("jobs")  # From the service of the command that is running.
    assert job["state"] == "running"
    train.send_signal(signal.SIGINT)
    assert f"mixcore resume {job['id']}" in train.communicate()[1] and train.returncode == 130
    until(lambda: not any(map(alive, family)), "every process to end", timeout=10)

    assert alone.json("jobs", job["id"][:6])["state"] == "paused"
    done = alone.json("resume", job["id"][:6])
    assert done["state"] == "succeeded" and done["resumed_from_step"] > 0
    assert (alone.folder / done["saved_as"]).exists()
    rows = alone("predict", pets / "cat", "--job", job["id"][:6]).stdout.splitlines()
    assert len(rows) == 21
