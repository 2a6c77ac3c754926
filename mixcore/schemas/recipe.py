"""A recipe: a job spec in which every default has been filled in."""

from typing import Literal

from mixcore.schemas.job import Augment, JobSpec, Precision, Schedule

SMALL_SIDE = 64
"""Images up to this side are trained on at their own size. Larger ones count as photos."""
BATCH_NORM_SAMPLES = 32
"""BatchNorm does as well on a part of a batch with this many samples as on the whole."""


class Augmentation(Augment):
    flip: bool
    shift: float
    crop_scale: float
    crop_ratio: float
    erase: float
    mask: float


class Recipe(JobSpec):
    """A spec with every value decided."""

    prob: float
    mix_after_epochs: int
    epochs: int
    batch_size: int
    image_size: int
    start_size: int
    devices: int
    precision: Precision
    optimizer: Literal["sgd", "adamw", "muon"]
    lr: float
    weight_decay: float
    layer_decay: float
    schedule: Schedule
    warmup_epochs: float
    lr_factor: float
    label_smoothing: float
    augment: Augmentation
    pretrained: bool
    freeze: float
    freeze_bn: bool
    fit_head: bool
    cache_trunk: bool

    def passes(self, samples: int) -> int:
        """The passes in a step: `micro_batches`, or fewer if `samples` cannot fill them."""
        # The same on every rank, since synchronised BatchNorm communicates in each pass.
        return max(1, min(self.micro_batches, min(self.batch_size, samples) // self.devices))

    def shares_statistics(self, samples: int) -> bool:
        """Whether BatchNorm shares statistics between ranks and passes, with so many `samples`."""
        parts = self.devices * self.passes(samples)
        small = min(self.batch_size, samples) // parts < BATCH_NORM_SAMPLES
        return parts > 1 and (small or self.sync_bn)

    def mixes_in(self, epoch: int) -> bool:
        """Whether batches are mixed in `epoch`, which counts from 0."""
        return self.mix_after_epochs <= epoch < self.epochs - self.mix_off_epochs
