"""COCO's average precision, from pycocotools."""

from contextlib import redirect_stdout
from copy import copy
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from mixcore.tasks.detection.boxes import CornerBoxes, areas
from mixcore.tasks.detection.model import MOST_BOXES
from mixcore.tasks.statistics import Flags, Floats


class Matches(NamedTuple):
    """One image at IoU 0.5, by the places of its true and its predicted boxes."""

    right: list[int]
    spurious: list[int]
    missed: list[int]


class Evaluator:
    """Runs COCOeval. `found` holds each image's rows of four corners, a score and a class."""

    def __init__(self, truth: list[CornerBoxes], found: list[Floats], classes: int) -> None:
        from pycocotools.cocoeval import COCOeval  # Other tasks need not load it.

        self.truth, self.classes = truth, classes
        wanted = [np.column_stack([it["corners"], it["crowd"], it["label"]]) for it in truth]
        with redirect_stdout(StringIO()):
            coco = COCOeval(_dataset(wanted, "iscrowd"), _dataset(found, "score"), "bbox")
            coco.params.imgIds, coco.params.catIds = [*range(len(truth))], [*range(classes)]
            coco.params.areaRng, coco.params.maxDets = [[0, np.inf]], [MOST_BOXES]
            coco.evaluate()
        self._coco = coco

    def average_precisions(self, kept: Flags) -> Floats:
        """(IoU thresholds, classes) over the `kept` images. NaN for a class with no true box."""
        coco = copy(self._coco)
        # Matching is most of the work, and is the same in any subset.
        pairs = zip(coco.evalImgs, np.tile(kept, self.classes), strict=True)
        coco.evalImgs = [matched if keep else None for matched, keep in pairs]
        with redirect_stdout(StringIO()):
            coco.accumulate()
        precisions = coco.eval["precision"][..., 0, 0].mean(1)
        return np.where(precisions < 0, np.nan, precisions)

    def matches(self, image: int, min_score: float) -> Matches:
        result, found = Matches([], [], []), self._coco.cocoDt.anns
        for it in filter(None, self._coco.evalImgs[image :: len(self.truth)]):
            sure = {id for id in it["dtIds"] if found[id]["score"] >= min_score}
            predicted = zip(it["dtIds"], it["dtMatches"][0], it["dtIgnore"][0], strict=True)
            for id, match, ignored in predicted:
                if id in sure and not ignored:
                    (result.right if match else result.spurious).append(found[id]["place"])
            true = zip(it["gtIds"], it["gtMatches"][0], it["gtIgnore"], strict=True)
            for id, match, crowd in true:
                if match not in sure and not crowd:
                    result.missed.append(self._coco.cocoGt.anns[id]["place"])
        return result


def _dataset(images: list[Floats], fifth: str) -> Any:
    """A COCO dataset, from rows of four corners, the field called `fifth` and a class."""
    from pycocotools.coco import COCO

    annotations: list[dict[str, Any]] = []
    for image, rows in enumerate(images):
        sized = zip(rows.tolist(), areas(rows[:, :4]).tolist(), strict=True)
        for place, ((left, top, right, bottom, value, label), area) in enumerate(sized):
            annotations.append(
                {
                    "id": len(annotations) + 1,  # 0 stands for no match.
                    "image_id": image,
                    "place": place,
                    "category_id": int(label),
                    "bbox": [left, top, right - left, bottom - top],
                    "area": area,
                    fifth: value,
                }
            )
    coco = COCO()
    coco.dataset = {"annotations": annotations, "categories": []}
    coco.createIndex()
    return coco
