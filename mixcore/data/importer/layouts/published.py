"""Layouts that are known from one famous dataset or tool: ImageNet's, WebDataset's and others."""

import json
import re
from contextlib import suppress
from pathlib import Path

from mixcore.data.importer.layouts.file_index import narrow
from mixcore.data.importer.layouts.folder_lists import ListedSamples
from mixcore.data.importer.layouts.scan import Scan, with_samples
from mixcore.data.importer.source import Sample, Source
from mixcore.data.importer.tree import Tree
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import SPLITS, Split

WORDNET_ID = re.compile(r"n\d+")
IMAGENET_EXTRAS = re.compile(
    r"(^|/)(ImageSets|Annotations|[^/]*devkit[^/]*)/|LOC_(train|syn)|_boxes\.txt$|(wnids|words|test)\.txt$"
)
CUB_EXTRAS = re.compile(r"(^|/)(attributes|parts|bounding_boxes|sizes|photographers|hierarchy)\b")
PET_LISTS = ("list.txt", "trainval.txt", "test.txt")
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
    listed = ListedSamples(scan, folders.source, lists)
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


def read_oxford_pets(scan: Scan) -> Source | None:
    """Lists of names, each with the numbers of its breed, its species and its breed within that."""
    tree = scan.tree
    lists = {path.name: path for path in tree.near_top(PET_LISTS.__contains__)}
    if len(lists) < len(PET_LISTS) or "BREED" not in tree.read_text(lists["list.txt"], 1000):
        return None
    home = lists["list.txt"].parent
    source, samples = Source([], [], knows=lambda path: path.is_relative_to(home)), []
    for name, split in (("trainval.txt", SPLITS[0]), ("test.txt", SPLITS[2])):
        for id in _numbered_lines(tree, lists[name]):
            if found := narrow(scan.index.candidates(id, ""), lambda file: "images/" in file):
                breed = (id.rpartition("_")[0],)
                samples.append(Sample(split, breed, utf8(found[0]), f"{tree.top}/{found[0]}"))
            else:
                source.missing.add(id[:200])
    source.label_files = list(map(tree.name, lists.values()))
    return with_samples(source, scan, samples)


def _numbered_lines(tree: Tree, path: Path) -> dict[str, str]:
    pairs = (line.split(None, 1) for line in tree.read_text(path).splitlines())
    return {pair[0]: pair[1].strip() for pair in pairs if len(pair) == 2}


def read_webdataset(scan: Scan) -> Source | None:
    """Each sample's class is beside it, in a `.cls` file or a JSON object. Shards tell splits."""
    tree, samples = scan.tree, list[Sample]()
    try:
        names = (name for _, it in tree.walk(tree.top) for name in it.others)
        if not any(name.endswith((".cls", ".json")) for name in names):
            return None
    except DataError:  # Raised again by a reader that needs the folder.
        return None
    index, others = scan.index, set(scan.index.others)
    for suffix, read in ((".cls", str.strip), (".json", _json_label)):
        for file in index.files:
            if (beside := file.rpartition(".")[0] + suffix) in others:
                scan.progress("matching", len(samples), len(index.files))
                if label := read(tree.read_text(tree.top / beside)):
                    split = index.folder_split(file) or "train"
                    samples.append(Sample(split, (label,), utf8(file), f"{tree.top}/{file}"))
                elif not samples and suffix == ".json":
                    return None  # They are about something else.
        if samples:
            return with_samples(Source([], [], knows=scan.is_sidecar), scan, samples)
    return None


def _json_label(text: str) -> str:
    with suppress(AttributeError, RecursionError, ValueError):
        facts = {name.lower(): value for name, value in json.loads(text).items()}
        labels = (facts[name] for name in ("label", "class", "cls", "category") if name in facts)
        has_boxes = any(isinstance(it, list) for it in facts.values())
        if isinstance(label := next(labels, None), str | int) and not has_boxes:
            return str(label)
    return ""
