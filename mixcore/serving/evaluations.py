"""An evaluation, done in turns, so that the API can show its progress and drop it."""

import time
from collections.abc import Iterator
from pathlib import Path

from mixcore.errors import PassingFault
from mixcore.evaluation.run import EvaluationRun
from mixcore.inference.torch_model import TorchModel
from mixcore.schemas.new_data import EvaluationResult, Selection
from mixcore.schemas.responses import ImportProgress

TURN_SECONDS = 0.5


class Turns:
    """Holds the one evaluation that is under way in this process."""

    def __init__(self) -> None:
        self._current: tuple[EvaluationRun, Iterator[int]] | None = None

    def take(
        self, model: Path, dataset: Path, selection: Selection, first: bool
    ) -> ImportProgress | EvaluationResult:
        current, self._current = None if first else self._current, None
        if first:
            run = EvaluationRun(TorchModel(model), dataset, selection, model)
            current = run, run.steps()
        if not current:
            raise PassingFault(
                "The evaluator died or hung part of the way. The API's machine may be short of "
                "memory. Start the evaluation again, or run `mixcore evaluate --model` elsewhere."
            )
        (run, steps), end = current, time.monotonic() + TURN_SECONDS
        for done in steps:
            if time.monotonic() >= end:
                self._current = current
                return ImportProgress(stage="scoring", done=done, total=run.total)
        return run.result()
