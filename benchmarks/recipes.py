"""One recipe, written for both tools."""

from dataclasses import dataclass
from typing import Any

MIXING = {"mix_method": ["mixup", "cutmix"], "alpha": {"mixup": 0.2, "cutmix": 1}, "prob": 0.5}


@dataclass(frozen=True)
class Shared:
    model: str
    classes: int
    size: int
    batch: int
    epochs: int
    optimizer: str
    lr: float
    weight_decay: float
    crop_scale: float
    crop_ratio: float = 4 / 3
    pretrained: bool = False

    def spec(self) -> dict[str, Any]:
        return MIXING | {
            "model": self.model,
            "pretrained": self.pretrained,
            "image_size": self.size,
            "start_size": self.size,
            "batch_size": self.batch,
            "epochs": self.epochs,
            "optimizer": self.optimizer,
            "lr": self.lr,
            "weight_decay": self.weight_decay,
            "schedule": "cosine",
            "warmup_epochs": 0,
            "label_smoothing": 0.1,
            "freeze": 0,
            "freeze_bn": False,
            "fit_head": False,
            "val_fraction": 0,
            "augment": {
                "flip": True,
                "shift": 0,
                "crop_scale": self.crop_scale,
                "crop_ratio": self.crop_ratio,
                "erase": 0,
            },
        }

    def flags(self) -> str:
        return (
            f"--model {self.model} {'--pretrained' * self.pretrained} --num-classes {self.classes} "
            f"--img-size {self.size} --crop-pct 1 -b {self.batch} --epochs {self.epochs} "
            f"--opt {self.optimizer} --lr {self.lr} --weight-decay {self.weight_decay} "
            "--sched cosine --sched-on-updates --warmup-epochs 0 --smoothing 0.1 "
            f"--scale {self.crop_scale} 1 --ratio {1 / self.crop_ratio} {self.crop_ratio} "
            "--color-jitter 0 --train-interpolation bilinear "
            "--mixup 0.2 --cutmix 1 --mixup-prob 0.5"
        )


RESNET18_CIFAR = Shared("resnet18", 10, 32, 128, 1, "sgd", 0.1, 5e-4, crop_scale=0.7)
RESNET18_PHOTOS = Shared(
    "resnet18.a1_in1k", 5, 224, 32, 3, "adamw", 1e-3, 0.01, crop_scale=0.5, pretrained=True
)
