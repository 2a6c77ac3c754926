"""torchvision's FCOS head and feature pyramid, on a backbone from timm.

Tian et al., "FCOS: Fully Convolutional One-Stage Object Detection", arXiv 1904.01355. torchvision's
own `FCOS` class cannot weight a box, and waits for the device at every image.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import FeaturePyramidNetwork, batched_nms

from mixcore.errors import TrainingError
from mixcore.models.registry import create_model
from mixcore.tasks.detection.canvas import Size
from mixcore.tasks.detection.rules import NO_BACKBONE

STRIDES = (8, 16, 32)
CLASS_LAYER = "head.classification_head.cls_logits"
LOWEST_SCORE, OVERLAP, CANDIDATES, MOST_BOXES = 0.2, 0.6, 3000, 100
"""torchvision's settings for FCOS."""


class Detector(nn.Module):
    cells: Tensor

    def __init__(self, backbone: Any, classes: int, canvas: Size) -> None:
        super().__init__()
        self.backbone = backbone
        features = backbone.feature_info.get_dicts()
        by_stride = {feature["reduction"]: place for place, feature in enumerate(features)}
        self.levels = [by_stride[stride] for stride in STRIDES]
        channels = [features[level]["num_chs"] for level in self.levels]
        # The usual head, of 256 channels, would cost more than a small backbone does.
        middle = channels[1]
        width, depth = (64, 2) if middle <= 256 else (128, 3) if middle < 1024 else (256, 4)
        self.pyramid = FeaturePyramidNetwork(channels, width)
        self.head = FCOSHead(width, 1, classes, depth)
        # Distances pass a ReLU. From 0, half of them would start with no gradient.
        nn.init.constant_(self.head.regression_head.bbox_reg.bias, 2)
        self.register_buffer("cells", torch.from_numpy(cells(canvas)), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """A row for each cell: its box's corners, the logit of that box's IoU, and class logits."""
        features = self.backbone(x)
        pyramid = self.pyramid({str(level): features[level] for level in self.levels})
        # bfloat16 cannot tell pixel 257 from 256, so corners are worked out in float32.
        out = {name: value.float() for name, value in self.head(list(pyramid.values())).items()}
        corners = self.head.box_coder.decode(out["bbox_regression"], self.cells)
        return torch.cat([corners, out["bbox_ctrness"], out["cls_logits"]], 2)


def check_backbone(name: str) -> None:
    """Refuse a backbone without channels-first feature maps of the sizes that `cells` expects."""
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            maps = build_backbone(name).eval()(torch.zeros(1, 3, 64, 96))
    except (AssertionError, RuntimeError, TrainingError, ValueError):
        maps = []
    if not {(64 // it, 96 // it) for it in STRIDES} <= {tuple(it.shape[2:]) for it in maps}:
        raise TrainingError(f"{name} {NO_BACKBONE}")


def build_backbone(
    name: str, download: bool = False, weights: dict[str, Tensor] | None = None
) -> nn.Module:
    """A timm model as a feature extractor. `weights` are those of a whole classifier."""
    # timm renames some layers when it cuts a classifier down, so it has to do the loading.
    source = {"state_dict": dict(weights), "custom_load": False} if weights else None
    return create_model(
        name, download or bool(weights), features_only=True, pretrained_cfg_overlay=source
    )


def cells(canvas: Size) -> NDArray[np.float32]:
    """The corners of every cell: level by level, and then row by row."""
    levels = []
    for stride in STRIDES:
        starts = np.stack(np.meshgrid(*(np.arange(0, side, stride) for side in canvas)), -1)
        levels.append(np.concatenate([starts, starts + stride], -1).reshape(-1, 4))
    return np.concatenate(levels).astype(np.float32)


def scored(outputs: Tensor) -> Tensor:
    """From a detector's rows, to the corners and then each class's score."""
    scores = (outputs[..., 4:5].sigmoid() * outputs[..., 5:].sigmoid()).sqrt()
    return torch.cat([outputs[..., :4], scores], -1)


def detections(cells: Tensor, shown: Size, size: Size) -> Tensor:
    """One image's boxes, the best first, as rows of four corners, a score and a class.

    `cells` comes from `scored`, for an image of `size` that was resized to `shown`.
    """
    limits = cells.new_tensor([*size, *size])
    corners = (cells[:, :4] * limits / cells.new_tensor([*shown, *shown])).clamp(0).minimum(limits)
    inside = (corners[:, 2:] > corners[:, :2]).all(1, keepdim=True)
    places, labels = ((cells[:, 4:] > LOWEST_SCORE) & inside).nonzero(as_tuple=True)
    scores, order = cells[places, 4 + labels].sort(descending=True, stable=True)
    found = torch.column_stack([corners[places[order]], scores, labels[order]])[:CANDIDATES]
    return found[batched_nms(found[:, :4], found[:, 4], found[:, 5], OVERLAP)[:MOST_BOXES]]
