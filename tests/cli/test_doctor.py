import json
import os
from types import SimpleNamespace

import pytest
import typer

from mixcore.cli.commands import doctor
from mixcore.cli.local_service.processes import free_port


def statuses(checks):
    assert all(it["advice"] for it in checks if it["status"] != "ok")
    return {it["check"]: it["status"] for it in checks}


def test_a_healthy_service_passes(mixcore):
    found = statuses(mixcore.json("doctor"))
    assert list(found) == ["service", "GPUs", "broker", "storage", "shared memory"]
    assert found["service"] == found["broker"] == "ok"


def test_what_is_out_of_reach_fails_and_no_password_is_shown(alone):
    (file := alone.folder / "file").touch()
    settings = {
        "MIXCORE_URL": f"http://127.0.0.1:{free_port()}",
        "MIXCORE_BROKER_URL": f"redis://:secret@127.0.0.1:{free_port()}",
        "MIXCORE_STORAGE": str(file / "storage"),
    }
    checks = alone.json("doctor", status=1, **settings)
    found = statuses(checks)
    assert found["service"] == found["broker"] == found["storage"] == "failed"
    assert "refused" in checks[2]["found"] and "secret" not in str(checks)


@pytest.mark.parametrize(
    ("gpus", "check"),
    [
        ([[], None], "GPUs"),
        ([[], "GPU 0 is too old."], "GPUs"),
        ([["a", "b"], None], "shared memory"),
    ],
)
def test_a_machine_that_cannot_use_its_gpus_fails(gpus, check, alone, monkeypatch, capsys):
    env = {k: v for k, v in alone.env.items() if not k.endswith(("CPU_DEVICES", "VISIBLE_DEVICES"))}
    monkeypatch.setattr(os, "environ", env)
    monkeypatch.setattr(doctor, "_check", lambda code: gpus)
    monkeypatch.setattr(doctor, "NVIDIA_DRIVER", alone.folder)
    monkeypatch.setattr(doctor.shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 10**6))
    with pytest.raises(typer.Exit):
        doctor.run_doctor(as_json=True)
    found = statuses(json.loads(capsys.readouterr().out))
    assert found[check] == found["storage"] == "failed"
