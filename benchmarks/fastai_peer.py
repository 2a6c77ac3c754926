"""fastai's `fine_tune` on DATA/train, scored on DATA/test. Arguments: DATA, a model, the epochs.

fastai needs an older torch than mixcore's, so this runs in an environment of its own.
"""

import json
import sys
import time
from pathlib import Path

import torch
from fastai.vision.all import ImageDataLoaders, RandomResizedCrop, get_image_files, vision_learner


def main() -> None:
    data, model, epochs = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    began = time.perf_counter()
    crop = RandomResizedCrop(224, min_scale=0.5)
    loaders = ImageDataLoaders.from_folder(
        data / "train", valid_pct=0.1, seed=0, bs=32, item_tfms=crop, num_workers=0
    )
    learner = vision_learner(loaders, model)
    learner.model.to(memory_format=torch.channels_last)
    # fastai's own mixed precision is for GPUs alone. A CPU that gains from it gets it this way.
    if torch.cpu._is_avx512_bf16_supported():
        mixed = torch.autocast("cpu", torch.bfloat16)(learner.model.forward)
        learner.model.forward = lambda x: mixed(x).float()
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(epochs)
        seconds = time.perf_counter() - began
        scores, labels = learner.get_preds(
            dl=loaders.test_dl(get_image_files(data / "test"), with_labels=True)
        )
    error = 100 * (scores.argmax(1) != labels).float().mean().item()
    print(json.dumps({"seconds": seconds, "error %": error}))


if __name__ == "__main__":
    main()
