"""Each feature through each way in, on a few of the images and on all of them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import mixcore
from benchmarks.harness import Comparison, Inputs, Sample
from benchmarks.samples import sample
from benchmarks.service import finish, running
from mixcore.client import Client
from mixcore.data.importer import import_dataset
from mixcore.runtime.storage import remove_folder
from mixcore.schemas.predictions import ONNX_FILE

FEW = 10
"""Of each class."""
STUDY = {"arms": [{"mix_method": "mixup"}], "seeds": 2}

Work = Callable[[], object]


def interfaces(inputs: Inputs) -> Iterator[Comparison]:
    few = sample(inputs["images"], inputs.scratch / "few", {"": FEW})
    with running(inputs.scratch / "home", inputs["images"], few) as client:
        ways = Ways(client, inputs.scratch)
        for size, data in {"a few": few, "all": inputs["images"]}.items():
            yield _comparison(f"Import {size}", ways.importing(data))
            yield _comparison(f"Import {size}, and train an epoch", ways.training(data))
            yield _comparison(f"Preview a batch of {size}", ways.previewing())
            yield _comparison(f"Predict {size}", ways.predicting(data))
            if data == few:
                yield _comparison("A study of four runs", ways.studying(data))
        yield _comparison("Export to ONNX", ways.exporting())
        yield _comparison("List jobs", ways.listing())


class Ways:
    def __init__(self, client: Client, scratch: Path) -> None:
        self.client, self.scratch, self._numbers = client, scratch, count()
        self.job = ""

    def importing(self, data: Path) -> dict[str, Work]:
        return {
            "library": lambda: import_dataset("data", data, [data], self._fresh()),
            "HTTP, by path": lambda: self.client.import_dataset("data", data),
            "HTTP, uploaded": lambda: self.client.upload_dataset("data", data),
        }

    def training(self, data: Path) -> dict[str, Work]:
        def http() -> None:
            self.client.upload_dataset("data", data)
            self.job = finish(self.client, {"dataset": "data", "epochs": 1}).id
            self.client.download(self.job, self.scratch / "model.safetensors")

        def train(command: Callable[..., None]) -> None:
            command("train", data, "--epochs", 1, "-o", self._fresh())

        return {"HTTP": http} | self._commands(train)

    def studying(self, data: Path) -> dict[str, Work]:
        def seed() -> int:
            return 100 * next(self._numbers)  # A study reuses the runs that it finds finished.

        def http() -> None:
            self.client.upload_dataset("data", data)
            study = self.client.study(STUDY, dataset="data", epochs=1, seed=seed())
            self.client.wait_study(study.id)

        def study(command: Callable[..., None]) -> None:
            options = "--epochs", 1, "--arm", "mixup", "--seeds", STUDY["seeds"], "--seed", seed()
            command("study", data, *options, "-o", self._fresh())

        return {"HTTP": http} | self._commands(study)

    def previewing(self) -> dict[str, Work]:
        return {"HTTP": lambda: self.client.preview(dataset="data", step=next(self._numbers))}

    def predicting(self, data: Path) -> dict[str, Work]:
        file = self.scratch / "model.safetensors"
        onnx = self.client.download(self.job, self.scratch, ONNX_FILE)
        command = partial(self._served, "predict", data)
        return {
            "library": partial(mixcore.load(file).predict, data),
            "library, ONNX": partial(mixcore.load(onnx).predict, data),
            "HTTP": partial(self.client.predict, self.job, data),
            "command, --job": partial(command, "--job", self.job),
            "command, --model": partial(command, "--model", file),
            "command, --model in ONNX": partial(command, "--model", onnx),
        }

    def exporting(self) -> dict[str, Work]:
        def http() -> None:
            for made in (self.scratch / "home").rglob(ONNX_FILE):
                made.unlink()
            self.client.download(self.job, self._fresh(), ONNX_FILE)

        file = self.scratch / "model.safetensors"
        return {
            "library": lambda: mixcore.load(file).export_onnx(self._fresh()),
            "HTTP": http,
            "command": lambda: self._served("export", "--model", file, "-o", self._fresh()),
        }

    def listing(self) -> dict[str, Work]:
        http: dict[str, Work] = {"HTTP": lambda: list(self.client.jobs())}
        return http | self._commands(lambda command: command("jobs"))

    def _commands(self, work: Callable[[Callable[..., None]], None]) -> dict[str, Work]:
        return {
            "command": partial(work, self._served),
            "command, with no service": partial(work, self._alone),
        }

    def _served(self, *arguments: object) -> None:
        token = self.client.http.headers["Authorization"].split()[1]
        self._alone(*arguments, MIXCORE_URL=self.client.url, MIXCORE_TOKEN=token)

    def _alone(self, *arguments: object, **settings: str) -> None:
        home = self.scratch / "private"
        remove_folder(home / "imports")  # A command would skip an import that it remembers.
        env = os.environ | settings | {"MIXCORE_HOME": str(home)}
        command = [sys.executable, "-m", "mixcore", *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)

    def _fresh(self) -> Path:
        return self.scratch / f"output-{next(self._numbers)}"


def _comparison(title: str, ways: dict[str, Work]) -> Comparison:
    return Comparison(title, {name: partial(_seconds, work) for name, work in ways.items()})


def _seconds(work: Work) -> Sample:
    began = time.perf_counter()
    work()
    return {"seconds": time.perf_counter() - began}
