"""A picture of a real training batch, with the weights of its labels."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mixcore.data.decode import decode
from mixcore.data.feed import Feed
from mixcore.data.sheet import data_url, draw_sheet
from mixcore.data.store import Rows, Store
from mixcore.evaluation import Preview
from mixcore.spec import JobSpec
from mixcore.tasks.image import ImageClassification
from mixcore.training.order import Order
from mixcore.training.ranks import Ranks

TILES = 32
CAPTION_LINES = 4
BATCH_PIXELS = 512 * 224**2
"""A batch with more pixels is cut short."""
SEARCH_STEPS = 200


def preview(spec: JobSpec, dataset: Path, step: int = 0, init_from: Path | None = None) -> Preview:
    """The first batch from `step` on that is mixed, as a job on one device would see it."""
    store = Store(dataset)
    task = ImageClassification(spec, store, Ranks(torch.device("cpu")), init_from)
    task.feed = _Undecoded(store, task.recipe.image_size)
    order = Order(task.rows["train"], task.recipe)
    count = min(order.batch_size, max(2, BATCH_PIXELS // task.recipe.image_size**2))
    step = min(step, order.steps - 1)
    later = range(step, min(step + SEARCH_STEPS, order.steps))
    step = next((at for at in later if task.plan(count, order.position(at)).steps), step)

    rows = order.rows(step)[:count]
    x, target, *hidden = task.batch(rows, order.position(step), rows)
    classes, smoothing = task.card.classes, task.recipe.label_smoothing
    shares = ((target[:TILES] - smoothing / len(classes)) / (1 - smoothing)).numpy()
    weights = [
        {classes[i]: round(float(row[i]), 4) for i in np.argsort(-row)[: (row >= 5e-5).sum()]}
        for row in shares
    ]
    captions = [[f"{w:.2f} {label}" for label, w in tile.items()] for tile in weights]
    if hidden:
        # The pictures are what the model is given, so they cannot show this part of the mixing.
        for caption, share in zip(captions, hidden[0].shares.tolist(), strict=False):
            caption[:0] = [f"at stage {hidden[0].place}:"] if share else []
    pictures = task.normalise.undo(x[:TILES]).numpy()
    sheet = draw_sheet([(p, c[:CAPTION_LINES]) for p, c in zip(pictures, captions, strict=True)])
    return Preview(step=step, image=data_url(sheet, "PNG"), weights=weights)


class _Undecoded(Feed):
    """One batch is no reason to decode a whole dataset at a new size."""

    def __init__(self, store: Store, size: int) -> None:
        self.store, self.size = store, size

    def get(self, rows: Rows) -> Tensor:
        images = [decode(self.store.original(row), self.size)[0] for row in rows.tolist()]
        return torch.from_numpy(np.stack(images))

    def prefetch(self, rows: Rows) -> None:
        pass
