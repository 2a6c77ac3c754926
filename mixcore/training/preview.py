"""A picture of a real training batch, with the weights of its labels."""

from pathlib import Path

import numpy as np
import torch

from mixcore.data.store import Store
from mixcore.data.thumbnails import data_url, draw_sheet
from mixcore.mixing.plan import Plan
from mixcore.schemas.evaluation import Preview
from mixcore.schemas.job import JobSpec
from mixcore.training.candidates import DINOV2_SMALL
from mixcore.training.ranks import Ranks
from mixcore.training.sampler import Sampler
from mixcore.training.task import PreviewSample, open_task

TILES = 32
CAPTION_LINES = 4
BATCH_PIXELS = 512 * 224**2
"""A batch with more pixels is cut short."""
SEARCH_STEPS = 200
FAINTEST = 0.15


def preview(spec: JobSpec, dataset: Path, step: int = 0, init_from: Path | None = None) -> Preview:
    """The first batch from `step` on that is plainly mixed, as a job on one CPU would see it."""
    place = Store(dataset), Ranks(torch.device("cpu")), init_from
    task = open_task(spec, *place)
    if task.candidates and task.recipe.pretrained:  # The trial's usual winner stands in for it.
        task = open_task(spec.model_copy(update={"model": DINOV2_SMALL}), *place)
    sampler = Sampler(task.rows["train"], task.recipe)
    count = min(sampler.batch_size, max(2, BATCH_PIXELS // task.recipe.image_size**2))
    step = min(step, sampler.steps - 1)
    first = max(step, task.recipe.mix_after_epochs * sampler.steps_per_epoch)
    later = range(first, min(first + SEARCH_STEPS, sampler.steps))
    step = next((at for at in later if _is_visible(task.plan(count, sampler.position(at)))), step)

    samples = task.show(sampler.rows(step)[:count], sampler.position(step), TILES)
    for sample in samples:
        sample.weights = dict(sorted(sample.weights.items(), key=lambda item: -item[1]))
    sheet = draw_sheet([(sample.picture, _caption(sample)) for sample in samples])
    return Preview(step=step, image=data_url(sheet, "PNG"), weights=[s.weights for s in samples])


def _is_visible(plan: Plan) -> bool:
    """Whether a plan mixes visibly. At a small alpha, most draws change next to nothing."""
    shares = plan.shares()
    faint = np.minimum(shares, 1 - shares) < FAINTEST
    return bool(plan.steps) and not (faint.all() and shares.any())


def _caption(sample: PreviewSample) -> list[str]:
    lines = [f"{weight:.2f} {label}" for label, weight in sample.weights.items()]
    return [*filter(None, [sample.heading]), *lines][:CAPTION_LINES]
