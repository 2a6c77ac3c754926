"""Files whose names are a class and a number, such as `cat.17.jpg` or `17_cat.jpg`."""

import re
from collections import Counter

from mixcore.data.importer.layouts.folders import class_name
from mixcore.data.importer.layouts.scan import Scan, with_samples
from mixcore.data.importer.layouts.splits import split_named
from mixcore.data.importer.source import Sample, Source
from mixcore.runtime.files import utf8

NAME = re.compile(r"(?P<before>\D*?)[-_. (]*\d+\)?[-_. ]*(?P<after>\D*)")
CAMERA_PREFIX = re.compile(
    r"_?(img|imag|image|dsc[nf]?|pxl?|p|pic|photo|frame|scan|sample|screenshot|copy|left|right)|",
    re.I,
)
NAMED_SHARE = 0.95


def read_file_names(scan: Scan) -> Source | None:
    index, samples = scan.index, []
    for file in index.files:
        found = NAME.fullmatch(file.rpartition("/")[2].rpartition(".")[0])
        label = found["before"] or found["after"] if found and not all(found.groups()) else ""
        if not CAMERA_PREFIX.fullmatch(label) and not split_named(label):
            split = index.folder_split(file) or "train"
            samples.append(Sample(split, (label,), utf8(file), f"{scan.tree.top}/{file}"))
    trained = Counter(sample.labels for sample in samples if sample.split == "train")
    offered = sum(index.folder_split(file) in ("train", None) for file in index.files)
    recurring = sum(count for count in trained.values() if count > 1)
    if len(trained) < 2 or recurring < NAMED_SHARE * offered:
        return None
    samples = [it._replace(labels=(class_name(it.labels[0]),)) for it in samples]
    source = with_samples(Source([], []), scan, samples)
    source.notes.append(f"The classes were read from the files' names, such as {samples[0].name}.")
    return source
