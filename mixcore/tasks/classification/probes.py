"""Measures of what mixing is claimed to change, taken on a trained classifier."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from mixcore.data.store import Rows
from mixcore.devices import upload
from mixcore.mixing.pairs import random_cycle
from mixcore.mixing.rectangles import Rectangles
from mixcore.tasks.statistics import Flags
from mixcore.tasks.supervised import InputChange, SupervisedTask
from mixcore.training.seeds import Stream, generator

SAMPLES = 2000
"""The most samples that a probe looks at. Which ones depends on the dataset alone."""
ATTACK_STEPS = 10


class Probes:
    """Runs the probes on a model. Every rank makes the same calls, and gets the same numbers."""

    def __init__(self, task: SupervisedTask, model: nn.Module) -> None:
        self.task, self.model, self.name = task, model, task.rules.scores[0].name
        self.held_out = _sample(task.rows["val"] if len(task.rows["val"]) else task.rows["test"])

    def memorisation(self, corrupted: Rows) -> dict[str, float]:
        """How the samples with corrupted labels are classified."""
        task, rows = self.task, _sample(corrupted)
        outcomes = task.outcomes(self.model, rows, task.labels)
        found = {}
        for kind, labels in {"corrupted": task.labels, "true": task.true_labels}.items():
            scores = task.objective.scores(outcomes, labels[rows], task.store, rows)
            found[f"{kind}_label_{self.name}"] = scores.measures[self.name]
        return found

    def chosen(self) -> dict[str, float]:
        """The probes that the recipe names."""
        if not self.task.recipe.probes or not len(self.held_out):
            return {}
        found = {"probe_samples": len(self.held_out), f"probe_{self.name}": self._clean_score}
        for probe in self.task.recipe.probes:
            found |= getattr(self, probe)()
        return found

    def adversarial(self) -> dict[str, float]:
        def attacked(steps: int) -> float:
            return self._score(self.held_out, lambda x, rows: self._attack(x, rows, steps))

        return {
            f"fgsm_{self.name}": attacked(1),
            f"iterated_fgsm_{self.name}": attacked(ATTACK_STEPS),
        }

    def occlusion(self) -> dict[str, float]:
        """The score once a random box of half the height and width becomes the mean colour."""

        def occlude(x: Tensor, rows: Rows) -> Tensor:
            size = np.array(x.shape[2:])
            corners = np.array([_rng(row).integers(size - size // 2 + 1) for row in rows.tolist()])
            boxes = Rectangles(np.hstack([corners, corners + size // 2]), x.shape[2:])
            return x.masked_fill(boxes.mask(x), 0)

        return {f"occlusion_{self.name}": self._score(self.held_out, occlude)}

    def between(self) -> dict[str, float]:
        """How often a blend of two samples is given a label that neither has."""
        task, count = self.task, len(self.held_out)
        partner_of = np.zeros(len(task.labels), np.intp)
        partner_of[self.held_out] = self.held_out[random_cycle(_rng(), count)]
        misses = []
        for rows, x in task.plain_batches(task.ranks.shard(self.held_out)):
            shares = np.array([_rng(row).random() for row in rows.tolist()]).reshape(-1, 1, 1, 1)
            x = x.lerp(task.plain(partner_of[rows]), upload(shares, x.device, x.dtype))
            guesses = self.model(x).argmax(1).cpu().numpy()
            known = self._has(rows, guesses) | self._has(partner_of[rows], guesses)
            misses.append(upload(~known[:, None], x.device, torch.float32))
        return {"between_error": task.ranks.gather(misses, count).mean().item()}

    def gap(self) -> dict[str, float]:
        """The fit to the training labels, with no mixing and no augmentation."""
        fit = self._score(_sample(self.task.rows["train"]), corrupted=True)
        return {f"unmixed_train_{self.name}": fit, "generalisation_gap": fit - self._clean_score}

    @cached_property
    def _clean_score(self) -> float:
        return self._score(self.held_out)

    def _score(
        self, rows: Rows, change: InputChange | None = None, corrupted: bool = False
    ) -> float:
        labels = self.task.labels if corrupted else self.task.true_labels
        return self.task.assess(self.model, rows, labels, change).measures[self.name]

    def _has(self, rows: Rows, classes: Rows) -> Flags:
        labels = self.task.true_labels[rows]
        found: Flags = labels == classes if labels.ndim == 1 else labels[range(len(rows)), classes]
        return found

    def _attack(self, x: Tensor, rows: Rows, steps: int) -> Tensor:
        # Gradients of the input, in float32, take about twice the memory of a training pass.
        size = max(1, self.task.pass_size // 2)
        parts = (slice(start, start + size) for start in range(0, len(rows), size))
        return torch.cat([self._ascend(x[part], rows[part], steps) for part in parts])

    def _ascend(self, x: Tensor, rows: Rows, steps: int) -> Tensor:
        """Signed gradient ascent on the loss, within `attack_epsilon` of `x` and its range."""
        task = self.task
        labels = upload(task.true_labels[rows], x.device)
        darkest, brightest = task.normalise.extremes()
        reach = task.recipe.attack_epsilon * (brightest - darkest)
        low, high = (x - reach).maximum(darkest), (x + reach).minimum(brightest)
        stride = reach * min(1, 2.5 / steps)  # Enough in all to cross the box, as in Madry et al.
        for _ in range(steps):
            task.ranks.heartbeat()
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                losses = task.objective.outcomes(self.model(x).float(), labels)[:, 0]
                (gradient,) = torch.autograd.grad(losses.sum(), x)
            x = (x + stride * gradient.sign()).clamp(low, high)
        return x


def _rng(*row: int) -> np.random.Generator:
    return generator(0, Stream.PROBE, *row)


def _sample(rows: Rows) -> Rows:
    return np.sort(_rng().permutation(rows)[:SAMPLES])
