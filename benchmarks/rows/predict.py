"""A warm prediction of one image over HTTP, against the same work with no service."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import mixcore
from benchmarks.harness import Comparison, Contender, Inputs, Sample, timed
from benchmarks.service import finish, running
from mixcore.client import Client
from mixcore.inference.torch_model import TorchModel
from mixcore.runtime.startup import keep_freed_memory

ROUND_TRIPS = 5
MODELS = {"fastnet": (32, (32, 32)), "resnet18": (224, (500, 375))}
"""The model's image size, and that of the files."""


def predict(inputs: Inputs) -> Iterator[Comparison]:
    keep_freed_memory()  # As the predictor does.
    with running(inputs.scratch / "home", inputs.scratch) as client:
        for model, (size, file_size) in MODELS.items():
            photo = _write_photos(inputs.scratch / model, file_size)
            client.import_dataset(model, inputs.scratch / model)
            spec = {"model": model, "image_size": size, "pretrained": False, "epochs": 1}
            id = finish(client, spec | {"dataset": model}).id
            contenders = _contenders(client, id, client.download(id, inputs.scratch), photo)
            yield Comparison(f"One prediction, {model} at {size} px", contenders, repeats=7)


def _contenders(client: Client, id: str, file: Path, photo: bytes) -> dict[str, Contender]:
    model, path = mixcore.load(file), f"/v1/jobs/{id}/predict"
    assert isinstance(model, TorchModel)
    plain = model.predictor.graph(model.network, torch.device("cpu"))

    @torch.inference_mode()
    def decode_and_forward() -> None:
        plain(torch.tensor(model.predictor.read(photo))[None])

    bare = timed(decode_and_forward, 100)
    health = timed(lambda: client.http.get("/healthz"), 100)

    def budget() -> Sample:
        work, trip = bare()["ms"], health()["ms"]
        return {"ms": work + ROUND_TRIPS * trip, "decode and forward": work, "/healthz": trip}

    http = timed(lambda: client.http.post(path, files={"files": photo}).raise_for_status(), 100)
    return {
        f"Decode, forward in plain torch and {ROUND_TRIPS} /healthz": budget,
        "POST predict": http,
        "mixcore.load, with no service": timed(lambda: model.predict(photo), 100),
    }


def _write_photos(folder: Path, size: tuple[int, int]) -> bytes:
    """Two classes of smooth noise, which compresses like a photo. Returns one of the files."""
    rng = np.random.default_rng(0)
    for index in range(20):
        path = folder / "ab"[index % 2] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        noise.resize(size).save(path, quality=90)
    return path.read_bytes()
