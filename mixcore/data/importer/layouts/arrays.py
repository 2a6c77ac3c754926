"""Images and labels that are stored as arrays: in NumPy's files, or in CSVs of bare numbers."""

import math
import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import encode
from mixcore.data.importer.layouts.labels import Labels
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned, words_of
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError, first_line
from mixcore.schemas.dataset import SPLITS, Split

KINDS = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
"""What an array holds, by a word of its name."""
BRIGHTEST_DARK = 16
"""Whole numbers that stay at or under this are levels of a smaller scale than a byte's."""


class LabelledImages(NamedTuple):
    images: NDArray[Any]
    labels: list[Labels]
    groups: list[str] | None = None


def read_arrays(scan: Scan) -> Source | None:
    """`train_images` with `train_labels`, `x_test` with `y_test`, and so on."""
    tree, found = scan.tree, dict[tuple[Split, str], list[Path]]()
    for path in tree.near_top(lambda name: name.endswith((".npy", ".csv"))):
        words = words_of(
            re.sub(r"\dx\d", " ", path.parent.name if path.stem == "arr_0" else path.stem)
        )
        kinds = [KINDS[word] for word in words if word in KINDS]
        for kind in kinds[-1:]:
            found.setdefault((split_mentioned(tree.name(path)) or "train", kind), []).append(path)
    if not found.keys() >= {("train", "images"), ("train", "labels")} or tree.has_media(tree.top):
        return None
    for (split, kind), paths in found.items():
        if len(paths) > 1:
            names = " and ".join(map(tree.name, paths[:2]))
            raise DataError(f"{names} both hold the {split} {kind}. Import one set at a time.")
    arrays = {place: _load(tree, path) for place, [path] in found.items()}
    # A test split may be published with -1 for each label.
    labelled = {it for it, kind in arrays if kind == "labels" and np.any(arrays[it, kind] != -1)}
    splits = [it for it in SPLITS if (it, "images") in arrays and it in {"train", *labelled}]
    source = from_numbers(
        {it: _labelled(it, arrays[it, "images"], arrays[it, "labels"]) for it in splits}
    )
    for (split, kind), [path] in found.items():
        if (split, "images") in found:
            source.label_files.append(tree.name(path))
        if split not in splits and kind == "images":
            source.notes.append(f"Left out, since it has no labels: {tree.name(path)}.")
    return source


def from_numbers(splits: dict[Split, LabelledImages]) -> Source:
    """A source of image files. Values that are no bytes stay as they are, in TIFFs."""
    train = splits["train"].images
    if train.dtype.kind not in "buif" or not train.size:
        raise DataError("The training images are not numbers, or there are none.")
    as_bytes = train.max() > BRIGHTEST_DARK and all(_are_bytes(it.images) for it in splits.values())
    to_file = _netpbm if as_bytes else _tiff
    shaped = {split: _as_images(it.images) for split, it in splits.items()}

    def samples() -> Iterator[Sample]:
        for split, (_, labels, groups) in splits.items():
            for row, (image, own) in enumerate(zip(shaped[split], labels, strict=True)):
                yield Sample(
                    split, own, f"{split}/{row}", to_file(image), groups[row] if groups else ""
                )

    every = [own for it in splits.values() for own in it.labels]
    names = {name for own in every for name in own}
    classes = sorted(names, key=lambda it: (len(it) if it.isdecimal() else 0, it))
    source = Source(classes, samples(), total=len(every))
    source.multilabel = any(len(own) != 1 for own in every)
    return source


def _are_bytes(images: NDArray[Any]) -> bool:
    return images.dtype == np.uint8 or all((it == it.clip(0, 255).round()).all() for it in images)


def _netpbm(image: NDArray[Any]) -> bytes:
    return encode(image.astype(np.uint8))


def _tiff(image: NDArray[Any]) -> bytes:
    from tifffile import imwrite

    colours = "rgb" if image.ndim == 3 else "minisblack"
    imwrite(file := BytesIO(), image.astype(np.float32), photometric=colours, metadata=None)
    return file.getvalue()


def _load(tree: Tree, path: Path) -> NDArray[Any]:
    array: NDArray[Any]
    try:
        if path.suffix.lower() == ".npy":
            array = np.load(tree.confined(path), "r")
        else:
            lines = re.sub(r"[,;\t]", " ", tree.read_text(path)).splitlines()
            array = np.loadtxt(lines, np.float32, ndmin=2)
    except (EOFError, OSError, ValueError) as error:
        raise DataError(f"{tree.name(path)} is no plain array: {first_line(error)}.") from error
    return array


def _labelled(split: Split, images: NDArray[Any], labels: NDArray[Any]) -> LabelledImages:
    if not images.ndim or not labels.ndim or len(images) != len(labels):
        raise DataError(
            f"The {split} images have shape {images.shape}, and their labels {labels.shape}."
        )
    if labels.dtype.kind == "f" and not (labels % 1 == 0).all():
        raise DataError(f"The {split} labels have fractions. For regression, use a label file.")
    if labels.dtype.kind in "fb":
        labels = labels.astype(int)
    labels = labels.reshape(len(labels), math.prod(labels.shape[1:]))
    if labels.shape[1] == 1:
        return LabelledImages(images, [(it,) for it in labels[:, 0].astype(str).tolist()])
    if labels.size == images.size or not np.isin(labels, (0, 1)).all():
        raise DataError(
            f"The {split} labels have {labels.shape[1]} values for each image. Expected a class, "
            "or a 0 or 1 for each class."
        )
    return LabelledImages(images, [tuple(map(str, row.nonzero()[0])) for row in labels])


def _as_images(images: NDArray[Any]) -> NDArray[Any]:
    """(N, H, W) or (N, H, W, 3), from those, from channels first, or from flat squares."""
    shape = images.shape[1:]
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return images.reshape(-1, side, side)
    if len(shape) == 3 and shape[2] not in (1, 3) and shape[0] in (1, 3):
        images = np.moveaxis(images, 1, -1)
    if images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (1, 3)):
        return images[..., 0] if images.shape[3:] == (1,) else images
    raise DataError(
        f"An image has the shape {shape}. Expected a grey square, or grey or RGB rows and columns."
    )
