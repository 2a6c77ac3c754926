"""Images that are stored as numbers: NumPy's arrays, and Kaggle's tables of pixels."""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcore.data.decode import encode
from mixcore.data.importer.layouts.columns import FILE, LABELS, SPLIT
from mixcore.data.importer.layouts.labels import Labels
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned
from mixcore.data.importer.layouts.tables import DELIMITERS, HEAD_LINES, key, split_rows
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.schemas.dataset import SPLITS, Split

ARRAY_KINDS = {
    **dict.fromkeys(("x", "images", "image", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
PIXEL = re.compile(r"(pixel|pix|px)\d+|\d+x\d+")
FEWEST_PIXELS = 16
HEAD_BYTES = 2**18


def read_arrays(scan: Scan) -> Source | None:
    """`train_images` with `train_labels`, `x_test` with `y_test` and so on, from .npz or .npy."""
    tree, files = scan.tree, dict[tuple[Split, str], Path]()
    for path in tree.near_top(lambda name: name.endswith(".npy")):
        words = re.split(r"[\W_]+", path.stem.lower())
        if kind := next(filter(None, map(ARRAY_KINDS.get, reversed(words))), None):
            split = split_mentioned(tree.name(path)) or "train"
            if files.setdefault((split, kind), path) != path:
                first = tree.name(files[split, kind])
                raise DataError(f"{first} and {tree.name(path)} both hold the {split} {kind}.")
    if not files.keys() >= {("train", "images"), ("train", "labels")} or tree.has_media(tree.top):
        return None
    splits = [it for it in SPLITS if (it, "images") in files and (it, "labels") in files]
    arrays = {place: _load(tree, path) for place, path in files.items()}
    samples = {it: _labelled(it, arrays[it, "images"], arrays[it, "labels"]) for it in splits}
    return _source(samples, list(map(tree.name, files.values())))


def _load(tree: Tree, path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.load(tree.confined(path), "r")
    except (EOFError, OSError, ValueError) as error:
        raise DataError(f"{tree.name(path)} is no plain array: {error}.") from error
    return array


def _labelled(
    split: Split, images: NDArray[Any], labels: NDArray[Any]
) -> tuple[NDArray[Any], list[Labels]]:
    if not images.ndim or not labels.ndim or len(images) != len(labels):
        raise DataError(
            f"The {split} images have shape {images.shape}, and their labels {labels.shape}."
        )
    if labels.dtype.kind == "f" and not (labels % 1 == 0).all():
        raise DataError(f"The {split} labels have fractions. For regression, use a label file.")
    labels = labels.astype(int if labels.dtype.kind in "fb" else labels.dtype).reshape(
        len(labels), -1
    )
    if labels.shape[1] == 1:
        return images, [(it,) for it in labels[:, 0].astype(str).tolist()]
    if not np.isin(labels, (0, 1)).all():
        raise DataError(f"The {split} labels have shape {labels.shape}, but are not 0s and 1s.")
    return images, [tuple(map(str, row.nonzero()[0])) for row in labels]


def read_pixel_tables(scan: Scan, paths: list[Path] | None = None) -> Source | None:
    """A row for each image, with a column for each pixel, or one column called `pixels`."""
    tree, used = scan.tree, []
    found: dict[Split, tuple[list[NDArray[Any]], list[Labels]]] = {}
    if not paths and tree.has_media(tree.top):
        return None
    for path in paths or tree.near_top(lambda name: name.endswith((".csv", ".tsv"))):
        if not has_pixels(tree.confined(path)) or not (
            header := _pixel_header(tree.read_text(path, HEAD_BYTES))
        ):
            continue
        used.append(tree.name(path))
        own = (split_mentioned(path.name) if not paths else None) or "train"
        for split, pixels, label in _pixel_rows(scan, path, *header):
            images, labels = found.setdefault(split or own, ([], []))
            images.append(pixels)
            labels.append((label,))
    if not used:
        return None
    if "train" not in found:
        raise DataError(
            f"{used[0]} has pixels, but no training rows with a label. Set columns.label."
        )
    return _source(
        {it: (np.array(found[it][0]), found[it][1]) for it in SPLITS if it in found}, used
    )


def has_pixels(path: Path) -> bool:
    """Whether a file is a table of pixels. Its header's names are ASCII, in UTF-16 too."""
    with path.open("rb") as file:
        return bool(
            _pixel_header(file.read(HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore"))
        )


def _pixel_header(text: str) -> tuple[str, int, list[str]] | None:
    """A table's delimiter, and its header's line and cells, if it has pixels."""
    head = list(islice(StringIO(text, newline=None), HEAD_LINES))
    for mark in DELIMITERS:
        with suppress(csv.Error):
            for line, cells in split_rows(head, mark):
                names = list(map(key, cells))
                columns = sum(bool(PIXEL.fullmatch(name)) for name in names)
                if columns >= FEWEST_PIXELS or ("pixels" in names and len(names) > 1):
                    return mark, line, names
    return None


def _pixel_rows(
    scan: Scan, path: Path, mark: str, start: int, names: list[str]
) -> Iterator[tuple[Split | None, NDArray[Any], str]]:
    tree, given = scan.tree, scan.tree.options
    pixels = [at for at, name in enumerate(names) if name == "pixels" or PIXEL.fullmatch(name)]
    rest = {
        name: at
        for at, name in enumerate(names)
        if at not in set(pixels) and not FILE.fullmatch(name)
    }
    split_at = next((rest.pop(it) for it in list(rest) if SPLIT.fullmatch(it)), None)
    wanted = (
        [key(str(given.label))]
        if given.label
        else [it for it in rest if LABELS[0].fullmatch(it)] or list(rest)
    )
    if not wanted or wanted[0] not in rest:
        return
    if len(wanted) > 1:
        raise DataError(
            f"{tree.name(path)} has several columns beside its pixels. Set columns.label."
        )
    size = None
    for line, cells in split_rows(StringIO(tree.read_text(path), newline=None), mark):
        if line > start:
            scan.progress("matching", line, None)
            try:
                values = np.array(" ".join([cells[at] for at in pixels]).split(), np.float32)
                label, part = cells[rest[wanted[0]]], "" if split_at is None else cells[split_at]
                if len(values) != (size := size or len(values)):
                    raise ValueError
            except (IndexError, ValueError):
                raise DataError(
                    f"{tree.name(path)}, line {line} lacks a cell, or a pixel is no number."
                ) from None
            # FER2013 calls its validation split the public test.
            yield "val" if key(part) == "publictest" else split_mentioned(part), values, label


def _source(splits: dict[Split, tuple[NDArray[Any], list[Labels]]], files: list[str]) -> Source:
    train = splits["train"][0]
    if train.dtype.kind not in "buif" or not train.size:
        raise DataError(f"The images in {files[0]} are not numbers, or there are none.")
    low, high = (
        (0, 255) if train.dtype == np.uint8 else (float(np.nanmin(train)), float(np.nanmax(train)))
    )
    if low >= 0 and 16 < high <= 255:
        low, high = 0, 255
    shapes = {split: _as_images(images) for split, (images, _) in splits.items()}

    def samples() -> Iterator[Sample]:
        for split, (_, labels) in splits.items():
            for row, (image, own) in enumerate(zip(shapes[split], labels, strict=True)):
                scaled = np.nan_to_num((image - np.float32(low)) * (255 / ((high - low) or 1)))
                yield Sample(
                    split,
                    own,
                    f"{split}/{row}",
                    encode(scaled.round().clip(0, 255).astype(np.uint8)),
                )

    every = [own for _, labels in splits.values() for own in labels]
    classes = sorted(
        {name for own in every for name in own},
        key=lambda it: (len(it) if it.isdecimal() else 0, it),
    )
    source = Source(classes, samples(), total=len(every), label_files=files, explains_all=True)
    source.multilabel = any(len(own) != 1 for own in every)
    if (low, high) != (0, 255):
        source.notes.append(f"Values from {low:g} to {high:g} were scaled to run from 0 to 255.")
    return source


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
