"""Layouts that are known from one famous dataset or tool: ImageNet's, CUB's and WebDataset's."""

import re
from pathlib import Path

from mixcore.data.importer.layouts.file_index import narrow
from mixcore.data.importer.layouts.folder_lists import ListedFolders
from mixcore.data.importer.layouts.scan import Scan, with_samples
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split

WORDNET_ID = re.compile(r"n\d+")
IMAGENET_EXTRAS = re.compile(
    r"(^|/)(ImageSets|Annotations|[^/]*devkit[^/]*)/|LOC_(train|syn)|_boxes\.txt$|(wnids|words|test)\.txt$"
)
CUB_EXTRAS = re.compile(r"(^|/)(attributes|parts|bounding_boxes|sizes|photographers|hierarchy)\b")
CUB_LISTS = ("images.txt", "image_class_labels.txt", "train_test_split.txt")


def read_imagenet(scan: Scan) -> Source | None:
    """Folders named by WordNet id, and a flat validation folder with a table or the devkit."""
    folders, tree = scan.class_folders, scan.tree
    if not folders or not all(map(WORDNET_ID.fullmatch, folders.train_classes())):
        return None
    if ("val", None) not in folders.places.values():
        return None
    lists = tree.near_top(
        re.compile(r"(train|val|val_annotations)\.txt|loc_val_solution\.csv").fullmatch
    )
    listed = ListedFolders(scan, folders, lists)
    flat = sorted(
        name for name, it in listed.samples.items() if it.split == "val" and not it.labels
    )
    if flat and (truth := tree.near_top(lambda name: name.endswith("validation_ground_truth.txt"))):
        for name, label in _devkit_labels(tree, truth[0], flat).items():
            listed.samples[name] = listed.samples[name]._replace(labels=(label,))
        listed.source.label_files.append(tree.name(truth[0]))
    if not listed.source.label_files:
        return None
    listed.source.knows = lambda path: IMAGENET_EXTRAS.search(tree.name(path))
    return listed.finish()


def _devkit_labels(tree: Tree, truth: Path, names: list[str]) -> dict[str, str]:
    """Line n has the class of the image whose name ends with n, as a number in `meta.mat`."""
    from scipy.io import loadmat

    numbers = tree.read_text(truth).split()
    try:
        synsets = loadmat(tree.confined(truth.with_name("meta.mat")), simplify_cells=True)[
            "synsets"
        ]
        ids = {str(int(it["ILSVRC2012_ID"])): str(it["WNID"]) for it in synsets}
        return {it: ids[numbers[int(Path(it).stem.rpartition("_")[2]) - 1]] for it in names}
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise DataError(
            f"{tree.name(truth)} and meta.mat do not fit the validation images ({error!r:.200})."
        ) from error


def read_cub(scan: Scan) -> Source | None:
    """Lists that each give one fact after an image's number."""
    tree = scan.tree
    lists = {
        path.name.lower(): path for path in tree.near_top({*CUB_LISTS, "classes.txt"}.__contains__)
    }
    if not lists.keys() >= set(CUB_LISTS[:2]):
        return None
    facts = {name: _numbered_lines(tree, path) for name, path in lists.items()}
    source, samples = Source([], [], knows=lambda it: CUB_EXTRAS.search(tree.name(it))), []
    for number, id in facts["images.txt"].items():
        label = facts[CUB_LISTS[1]].get(number)
        flag = facts.get(CUB_LISTS[2], {number: "1"}).get(number)
        if label is None or flag not in ("0", "1"):
            raise DataError(
                f"Image {number[:20]} of images.txt has no class, or no split of 0 or 1."
            )
        found = narrow(scan.index.candidates(id, ""), lambda file: "images/" in file)
        if found:
            labels = (facts.get("classes.txt", {}).get(label, label),)
            split: Split = "train" if flag == "1" else "test"
            samples.append(Sample(split, labels, utf8(found[0]), f"{tree.top}/{found[0]}"))
        else:
            source.missing.add(id[:200])
    source.label_files = list(map(tree.name, lists.values()))
    return with_samples(source, scan, samples)


def _numbered_lines(tree: Tree, path: Path) -> dict[str, str]:
    pairs = (line.split(None, 1) for line in tree.read_text(path).splitlines())
    return {pair[0]: pair[1].strip() for pair in pairs if len(pair) == 2}


def read_webdataset(scan: Scan) -> Source | None:
    """A `.cls` file beside each sample has its class, and a shard's name may tell its split."""
    tree, samples = scan.tree, list[Sample]()
    if not any(name.endswith(".cls") for _, it in tree.walk(tree.top) for name in it.others):
        return None
    index, others = scan.index, set(scan.index.others)
    for file in index.files:
        if (labels := f"{file.rpartition('.')[0]}.cls") in others:
            scan.progress("matching", len(samples), len(index.files))
            if label := tree.read_text(tree.top / labels).strip():
                split = index.folder_split(file) or "train"
                samples.append(Sample(split, (label,), utf8(file), f"{tree.top}/{file}"))
    return with_samples(Source([], [], knows=scan.is_sidecar), scan, samples) if samples else None
