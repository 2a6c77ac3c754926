"""The dataset decides the task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mixcore.data.store import Store
from mixcore.errors import TrainingError
from mixcore.models.file import read_card
from mixcore.recipe import Devices
from mixcore.spec import JobSpec
from mixcore.tasks.detection.task import Detection
from mixcore.tasks.image import ImageClassification
from mixcore.tasks.speech import SpeechClassification
from mixcore.tasks.task import Task
from mixcore.training.ranks import Ranks

TASKS: dict[str, Callable[[JobSpec, Store, Ranks, Path | None, Devices], Task[Any]]] = {
    "classification": ImageClassification,
    "multilabel": ImageClassification,
    "speech": SpeechClassification,
    "detection": Detection,
}


def open_task(
    spec: JobSpec,
    store: Store,
    ranks: Ranks,
    init_from: Path | None = None,
    devices: Devices | None = None,
) -> Task[Any]:
    """Its defaults are those for `devices`, which are usually the ranks' own."""
    detects = store.manifest.task == "detection"
    if init_from and not detects and read_card(init_from).task == "detection":
        raise TrainingError("init_from holds a detector, which only another detector starts from.")
    if devices is None:
        precision = ranks.best_precision() if spec.precision == "auto" else spec.precision
        devices = Devices(ranks.size, precision, gpu=ranks.device.type == "cuda")
    return TASKS[store.manifest.task](spec, store, ranks, init_from, devices)
