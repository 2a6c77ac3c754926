"""The dataset decides the task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mixcore.data.store import Store
from mixcore.spec import JobSpec
from mixcore.tasks.image import ImageClassification
from mixcore.tasks.speech import SpeechClassification
from mixcore.tasks.task import Task
from mixcore.training.ranks import Ranks

TASKS: dict[str, Callable[[JobSpec, Store, Ranks, Path | None], Task[Any]]] = {
    "classification": ImageClassification,
    "multilabel": ImageClassification,
    "speech": SpeechClassification,
}


def open_task(spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None) -> Task[Any]:
    return TASKS[store.manifest.task](spec, store, ranks, init_from)
