"""What a detection job gets for whatever its spec leaves out."""

import math
from dataclasses import dataclass

from mixcore.tasks.detection.rules import SMALLEST_SIDE
from mixcore.training.defaults import Defaults, Rates, RunFacts

SMALL_BOX_PIXELS = 12
"""The default size is raised, within limits, until nine boxes in ten are this large."""
RATES: Rates = {"adamw": (1e-3, 0.05), "sgd": (0.02, 1e-4), "muon": (0.01, 0.01)}
LOW_RATES: Rates = {name: (lr / 4, decay) for name, (lr, decay) in RATES.items()}


@dataclass(frozen=True, kw_only=True)
class DetectionFacts(RunFacts):
    small_box: float
    """The side of a box at the tenth percentile, as a share of its image's."""

    @property
    def pretrained(self) -> bool:
        usual = bool(self.model.weights) and not self.parent
        return usual if self.spec.pretrained is None else self.spec.pretrained

    @property
    def image_size(self) -> int:
        usual, most = (512, 1024) if self.devices.gpu else (320, 640)
        most = min(most, max(self.side, 2 * SMALLEST_SIDE))
        size = 32 * math.ceil(min(max(usual, SMALL_BOX_PIXELS / self.small_box), most) / 32)
        if self.parent and self.parent.canvas:
            size = self.parent.image_size
        return self.spec.image_size or size


def detection_defaults(run: DetectionFacts) -> Defaults:
    gpu, tuning = run.devices.gpu, run.fine_tuning
    epochs = run.epochs((40_000 if gpu else 4_000) * (1 if tuning else 3), 12 if gpu else 5, 100)
    high_lr = run.has_high_lr_weights
    return {
        "epochs": epochs,
        "warmup_epochs": round(epochs * 0.05, 2),
        "batch_size": 16 if gpu and run.samples >= 1000 else 8,
        "freeze": 0.25 if tuning else 0,
        "freeze_bn": tuning and not (run.pretrained and high_lr) and run.spec.freeze != 0,
        "augment": {"shift": 0.1, "crop_scale": 0.7},
        **run.optimizer(LOW_RATES if tuning and not high_lr else RATES),
    }
