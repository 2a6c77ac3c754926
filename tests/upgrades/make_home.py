"""Run a release from its commit, and keep the home that it leaves as a fixture.

    PYTHONPATH=tests python tests/upgrades/make_home.py 0.3.0 b527fb6

This writes `homes/0.3.0.tar.xz`. It holds the `home`, the made-up `samples` to predict, and in
`answers.json`, what that release answered about them.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from support.cluster import Cluster, until
from support.images import write_classes

HERE = Path(__file__).resolve().parent
SPEC = {"dataset": "bands", "model": "fastnet", "width": 0.25, "image_size": 12, "threads": 1}
FIRST_RELEASE_SCORES = """
import json, sys, numpy, torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from mixcore.models.fastnet import FastNet

model, *files = sys.argv[1:]
card = json.loads(safe_open(model, "pt").metadata()["mixcore"])
network = FastNet(len(card["classes"]), card["image_size"], width=card["spec"]["width"]).eval()
network.load_state_dict(load_file(model))
x = torch.tensor(numpy.stack([Image.open(file) for file in files])) / 255
x = (x - torch.tensor(card["mean"])) / torch.tensor(card["std"])
rows = network(x.permute(0, 3, 1, 2)).softmax(1).tolist()
print(json.dumps([dict(zip(card["classes"], row)) for row in rows]))
"""
"""0.1.0 has no predictions, so its network is run directly."""


def use(cluster, samples):
    """Fill the home through plain HTTP, which every release speaks, and return the answers."""

    def call(method, path, **request):
        return cluster.http.request(method, path, **request).raise_for_status().json()

    def reach(path, state):
        until(lambda: call("GET", path)["state"] == state, f"{path} to be {state}", timeout=300)
        return call("GET", path)

    def start(kind, body):
        return f"/v1/{kind}/{call('POST', f'/v1/{kind}', json=body)['id']}"

    paths = call("GET", "/openapi.json")["paths"]
    write_classes(cluster.data / "bands", dict.fromkeys("abc", 20))
    start("datasets", {"name": "bands", "path": "bands"})
    answers = {"dataset": reach("/v1/datasets/bands", "ready")}

    job = start("jobs", SPEC | {"epochs": 2, "batch_size": 18, "mix_method": "mixup"})
    answers |= {"finished": reach(job, "succeeded"), "metrics": call("GET", f"{job}/metrics")}
    if "/v1/jobs/{id}/predict" in paths:
        files = [("files", (file.name, file.read_bytes())) for file in samples]
        rows = call("POST", f"{job}/predict", files=files, timeout=300)["predictions"]
        answers["scores"] = [row["scores"] for row in rows]
    else:
        model = cluster.model(answers["finished"]["id"])
        command = [sys.executable, "-c", FIRST_RELEASE_SCORES, model, *samples]
        answers["scores"] = json.loads(subprocess.check_output(command, env=cluster.env))

    job = start("jobs", SPEC | {"epochs": 30, "batch_size": 3})
    until(lambda: call("GET", f"{job}/metrics")["epochs"], "an epoch")
    call("POST", f"{job}/pause")
    answers["paused"] = reach(job, "paused")

    if "/v1/studies" in paths:
        arms = [{"mix_method": "mixup"}]
        study = start(
            "studies", {"base": SPEC | {"epochs": 6, "batch_size": 9}, "arms": arms, "seeds": 2}
        )
        answers["study"] = reach(study, "succeeded")
    return answers


def make_anonymous(home, folder):
    """Leave out the secrets and the locks, and put a neutral name for the temporary folder."""
    with closing(sqlite3.connect(home / "mixcore.db", isolation_level=None)) as database:
        database.execute("UPDATE datasets SET path = replace(path, ?, '/srv')", [str(folder)])
        database.execute("VACUUM")
    for file in home.glob("*"):
        if file.name not in ("mixcore.db", "storage"):
            file.unlink()
    for file in filter(Path.is_file, folder.glob("home/**/*")):
        for private in (folder, sys.prefix, Path.home()):
            assert str(private).encode() not in file.read_bytes(), f"{file} names {private}."


def unowned(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(release, commit):
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        (source := folder / "source").mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[1])
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        os.chdir(source)
        os.environ["PYTHONPATH"] = f"{source}:{source / 'api'}:{source / 'worker'}"
        samples = write_classes(folder / "samples", dict.fromkeys("abc", 1), seed=1)
        with Cluster(folder) as cluster:
            cluster.start_worker(devices=1)
            cluster.start_api()
            answers = use(cluster, sorted(samples.glob("*/*")))
            for name in ("worker", "api"):
                cluster.processes[name].terminate()
                cluster.processes[name].wait(60)
        make_anonymous(folder / "home", folder)
        (folder / "answers.json").write_text(json.dumps(answers))
        with tarfile.open(HERE / "homes" / f"{release}.tar.xz", "w:xz") as fixture:
            for name in ("home", "samples", "answers.json"):
                fixture.add(folder / name, name, filter=unowned)


if __name__ == "__main__":
    main(*sys.argv[1:])
