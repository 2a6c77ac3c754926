"""Groups the samples whose names show that they come from one photo or one speaker."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mixcore.data.importer.sample_index import SampleIndex, digest

SPEAKER = re.compile(r"(.+?)_nohash_")
"""Speech Commands (Warden, arXiv 1804.03209): `<speaker>_nohash_<take>.wav`."""
AUGMENTOR = re.compile(r"(.*?)_original_(.+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.\w+$")
"""Augmentor: `<the original's folder>_original_<its name>_<UUID>.jpg`."""
ROBOFLOW = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{16}")
"""Roboflow: `<name>_jpg.rf.<hash>.jpg`. An export of an export has the ending twice."""
USUAL_VIEWS = 3
"""How many views of a photo Roboflow makes by default."""


def with_relatives(index: SampleIndex, names: list[str], multilabel: bool) -> SampleIndex:
    """`index`, with a group for each sample that has none and whose name tells of one."""
    # Each class may have its own 1.jpg, but a crop can change which of several labels apply.
    labels = np.zeros(len(names), np.int32) if multilabel else index.records["label"]
    families: dict[int, str] = {}
    stems: dict[int, str] = {}
    originals = set()
    for row, name in enumerate(names):
        file = name.rpartition("/")[2]
        if "_nohash_" in file and (found := SPEAKER.match(file)):
            families[row] = found[1]
        elif "_original_" in file and (found := AUGMENTOR.match(file)):
            families[row] = f"{found[1]}/{found[2]}"
            originals.add(families[row])
        elif ".rf." in file and (found := ROBOFLOW.match(file)):
            stems[row] = f"{'' if multilabel else index.classes[labels[row]]}/{found[1]}"
    if originals:
        ends = ("/".join(name.split("/")[-2:]) for name in names)
        families |= {row: end for row, end in enumerate(ends) if end in originals}
    groups = index.groups.copy()
    for row, family in (families | _of_one_photo(stems, labels)).items():
        groups[row] = groups[row] or digest(ascii(family).encode())
    return replace(index, groups=groups)


def _of_one_photo(stems: dict[int, str], labels: NDArray[np.int32]) -> dict[int, str]:
    """`stems`, less those that are too common to be one photo's, as `image_jpg` often is."""
    if not stems:
        return {}
    hashes = np.array([digest(ascii(stem).encode()) for stem in stems.values()], np.uint64)
    _, stem_of, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    views = max(USUAL_VIEWS, np.median(sizes))
    most = np.clip(np.bincount(labels)[labels[list(stems)]] // 4, USUAL_VIEWS, 3 * views)
    credible = sizes[stem_of] <= most
    return {row: stem for (row, stem), kept in zip(stems.items(), credible, strict=True) if kept}
