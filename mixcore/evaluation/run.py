"""From a model and an imported dataset to scores and a report, with no service."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from mixcore.data.inputs import File
from mixcore.data.store import Store
from mixcore.errors import DataError, suggest
from mixcore.evaluation.samples import choose_samples
from mixcore.inference.model import Model
from mixcore.inference.predictor import Array
from mixcore.runtime.text import count
from mixcore.schemas.model_card import ModelCard
from mixcore.schemas.new_data import EvaluationResult, Selection
from mixcore.schemas.predictions import Prediction
from mixcore.schemas.tasks import Score, rules_of, task_module
from mixcore.tasks.scorer import Scorer
from mixcore.tasks.warnings import listed
from mixcore.training.intervals import interval, named_interval

SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test", "all": "evaluation"}
ONE_LABEL_FORM = {"multilabel": "classification", "speech_multilabel": "speech"}
"""What multi-label data is imported as, if no sample of it happens to have two labels."""


class EvaluationRun:
    """One evaluation. Go through `steps`, and then take its `result`.

    `original` is the model among its job's artifacts, or None if those cannot be found.
    """

    def __init__(
        self, model: Model, dataset: Path, selection: Selection, original: Path | None
    ) -> None:
        self.model, self.data, card = model, Store(dataset), model.card
        _check_task(card, self.data)
        kind = task_module(card.task, "evaluate").SCORERS[card.task]
        self.scorer: Scorer = kind(model.predictor, self.data)
        self.chosen = choose_samples(self.data, selection, original)
        self.total = len(self.chosen.rows)
        self.scorer.unknown_classes(self.chosen.rows)  # It refuses before the long part.
        self._outcomes: list[Array] = []
        self._unreadable: dict[int, str] = {}

    def steps(self) -> Iterator[int]:
        """Run the model, and after each sample say how many are done."""
        rows, read = self.chosen.rows.tolist(), self.data.originals.__getitem__
        answers = self.model.outputs(File("", partial(read, row)) for row in rows)
        for done, (row, answer) in enumerate(zip(rows, answers, strict=True), 1):
            if isinstance(answer, Prediction):
                self._unreadable[row] = answer.error or ""
            elif np.isfinite(answer.outputs).all():
                self._outcomes.append(self.scorer.outcome(row, answer.outputs, answer.given))
            else:
                raise DataError(f"The model's outputs for {self._name(row)} are not finite.")
            yield done

    def result(self) -> EvaluationResult:
        chosen, warnings = self.chosen, [*self.chosen.warnings, *self.scorer.warnings]
        rows = np.setdiff1d(chosen.rows, np.array([*self._unreadable], np.intp))
        if self._unreadable:
            row, why = next(iter(self._unreadable.items()))
            example = f"such as {self._name(row)}: {why.rstrip('.')}."
            if not len(rows):
                raise DataError(f"The model can read none of the samples, {example}")
            unread = count(len(self._unreadable), "sample")
            warnings.append(f"The scores leave out {unread} that the model cannot read, {example}")
        if unknown := self.scorer.unknown_classes(rows):
            hint = suggest(next(iter(unknown)), self.model.classes[:1000])
            warnings.append(
                f"The model does not know {listed([*unknown])}. The "
                f"{count(sum(unknown.values()), 'label')} of such classes count as errors.{hint}"
            )
        scores = self.scorer.scores(self._outcomes, rows)
        report, metric = scores.report(), _metric(self.model.card, scores.measures)
        value, parts = scores.measures[metric.name], scores.sample_scores(metric.name)
        return EvaluationResult(
            task=self.model.card.task,
            split=chosen.split,
            samples=len(rows),
            metric=metric.name,
            trained_on=chosen.trained_on,
            left_out=chosen.total - len(rows),
            unknown_classes=unknown,
            warnings=warnings + scores.warnings(SPLIT_WORDS[chosen.split], report),
            report=report,
            **scores.measures,
            **named_interval(metric.name, interval(metric, value, parts, report)),
        )

    def _name(self, row: int) -> str:
        return self.data.names([row])[0]


def _metric(card: ModelCard, measures: dict[str, float]) -> Score:
    """The job's `metric` or, if it had none or that is not measured here, the task's usual one."""
    rules, name = rules_of(card.task), card.spec.get("metric")
    return rules.metrics[name] if name in measures else rules.scores[0]


def _check_task(card: ModelCard, data: Store) -> None:
    task = data.manifest.task
    if task == "speech" and data.manifest.multilabel:
        task = "speech_multilabel"
    if task not in (card.task, ONE_LABEL_FORM.get(card.task)):
        advice = " If its labels are numbers, name their column in columns.target."
        raise DataError(
            f"The model's task is {card.task}, but the data was read as {task}."
            + (advice if (card.task, task) == ("regression", "classification") else "")
        )
