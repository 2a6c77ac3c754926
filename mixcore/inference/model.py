"""What models in torch and in ONNX have in common: from files to rows, a batch at a time."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from heapq import nlargest
from itertools import islice
from numbers import Integral
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from mixcore.data.inputs import File, Inputs, files
from mixcore.errors import InvalidInput
from mixcore.inference.predictor import Array, predictor_of
from mixcore.runtime.resources import cores
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.predictions import Prediction

BATCH_VALUES = 16 * 3 * 224**2
_ONE_HUGE_FILE = threading.Lock()
"""Huge files are decoded one at a time, or memory would grow with the number of cores."""


class Answer(NamedTuple):
    file: str
    outputs: Array
    given: Any
    """The decoded input."""


class Model(ABC):
    def __init__(self, card: ModelCard) -> None:
        self.card, self.classes, self.predictor = card, card.classes, predictor_of(card)
        self.batch_size = min(max(1, BATCH_VALUES // self.predictor.size), 256)

    @abstractmethod
    def run(self, batch: Array) -> Array:
        """The outputs for a batch of decoded inputs."""

    @abstractmethod
    def export_onnx(self, path: str | Path) -> Path:
        """Write one ONNX file, once onnxruntime has given the same scores with it."""

    def predict(self, inputs: Inputs, top: int | None = None) -> list[Prediction]:
        """A row for each path, file's bytes or PIL image, and for each image in a folder.

        With `top`, a row's `scores` has only that many classes, the likeliest first.
        """
        return list(self.stream(inputs, top))

    def stream(self, inputs: Inputs, top: int | None = None) -> Iterator[Prediction]:
        """The rows of `predict`, with one batch in memory at a time."""
        if top is not None and not (isinstance(top, Integral) and top >= 1):
            raise InvalidInput(f"top must be a whole number of at least 1, got {top!r}.")
        return self.rows(files(inputs, self.predictor.suffixes), top)

    def rows(self, files: Iterable[File], top: int | None = None) -> Iterator[Prediction]:
        for answer in self.outputs(files):
            row = answer if isinstance(answer, Prediction) else self.predictor.row(*answer)
            if top:
                row.scores = dict(nlargest(top, row.scores.items(), itemgetter(1)))
            yield row

    def outputs(self, files: Iterable[File]) -> Iterator[Answer | Prediction]:
        """Each file's outputs, or else the row that says why it cannot be read."""
        remaining = iter(files)
        # Pillow releases the GIL while it decodes, and a fork is not safe once torch has run.
        with ThreadPoolExecutor(cores()) as pool:
            while batch := list(islice(remaining, self.batch_size)):
                read = list((pool.map if len(batch) > 1 else map)(self._read, batch))
                decoded = [it for it in read if not isinstance(it, Prediction)]
                outputs = iter(self.run(self.predictor.batch(decoded)) if decoded else ())
                for file, it in zip(batch, read, strict=True):
                    yield it if isinstance(it, Prediction) else Answer(file.name, next(outputs), it)

    def _read(self, file: File) -> Any:
        """The decoded input, or else the row that says why there is none."""
        try:
            data = file.read()
            with _ONE_HUGE_FILE if self.predictor.is_huge(data) else nullcontext():
                return self.predictor.read(data)
        except Exception as error:  # Decoders raise many types on damaged files.
            return Prediction.unreadable(file.name, error)
