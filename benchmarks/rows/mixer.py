"""`Mixer` against timm's `Mixup` and torchvision's transforms, with every batch mixed."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from timm.data import Mixup
from torchvision.transforms import v2

from benchmarks.harness import Comparison, Inputs, timed
from mixcore import Mixer

CLASSES = 1000


def mixer(inputs: Inputs) -> Iterator[Comparison]:
    for method, side in product(("mixup", "cutmix"), (224, 32)):
        ours = partial(Mixer, method, CLASSES, alpha=1, prob=1, seed=0)
        alphas: dict[str, Any] = {"mixup_alpha": 0, "cutmix_alpha": 0, f"{method}_alpha": 1}
        timm = partial(Mixup, **alphas, label_smoothing=0, num_classes=CLASSES)
        race = partial(_race, f"{method}, 128 images of {side} px", side)
        yield race("in place", mixcore=ours(inplace=True), timm=timm())
        if side == 32:
            yield race(
                "per sample", mixcore=ours(inplace=True, mode="sample"), timm=timm(mode="elem")
            )
        else:
            transform = (v2.MixUp if method == "mixup" else v2.CutMix)(
                alpha=1.0, num_classes=CLASSES
            )
            yield race(
                "out of place", mixcore=ours(), torchvision=transform, clone=lambda x, _: x.clone()
            )


def _race(title: str, side: int, way: str, **mixers: Callable[..., object]) -> Comparison:
    labels, calls = torch.randint(CLASSES, (128,)), 20 if side > 32 else 300
    contenders = {
        name: timed(partial(mix, torch.randn(128, 3, side, side), labels), calls)
        for name, mix in mixers.items()
    }
    return Comparison(f"{title}, {way}", contenders, repeats=5)
