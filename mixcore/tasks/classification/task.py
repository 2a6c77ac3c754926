"""Classification, as a task of the training loop."""

from pathlib import Path

from torch import nn

from mixcore.data.store import Store
from mixcore.schemas.job import JobSpec
from mixcore.tasks.classification.head import fit_head, start_at_priors
from mixcore.tasks.classification.objectives import MultiLabel, SingleLabel
from mixcore.tasks.classification.probes import Probes
from mixcore.tasks.supervised import SupervisedTask
from mixcore.training.defaults import Devices
from mixcore.training.ranks import Ranks
from mixcore.training.seeds import Stream, generator


class ClassificationTask(SupervisedTask):
    def __init__(
        self, spec: JobSpec, store: Store, ranks: Ranks, init_from: Path | None, devices: Devices
    ) -> None:
        super().__init__(spec, store, ranks, init_from, devices)
        objective = MultiLabel() if store.manifest.multilabel else SingleLabel()
        self.objective, self.metrics, self.fit_layer = objective, objective.metrics, fit_head
        self.true_labels, self.labels = store.labels(), store.labels()
        rng, train = generator(spec.seed, Stream.LABEL_NOISE), self.rows["train"]
        self.corrupted = rows = rng.choice(train, round(spec.label_noise * len(train)), False)
        self.labels[rows] = objective.corrupt(self.labels[rows], len(self.card.classes), rng)

    def build_model(self, initialise: bool) -> nn.Module:
        model = super().build_model(initialise)
        if initialise and self.labels.ndim == 2 and not (self.keeps_head or self.recipe.fit_head):
            start_at_priors(self.classifier(model), self.labels[self.rows["train"]].mean(0))
        return model

    def probe(self, model: nn.Module, final: bool) -> dict[str, float]:
        probes = Probes(self, model)
        found = probes.memorisation(self.corrupted) if len(self.corrupted) else {}
        return found | probes.chosen() if final else found


TASK = ClassificationTask
