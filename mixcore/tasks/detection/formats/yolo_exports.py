"""The files that give YOLO's class names and splits. A dataset may hold several exports."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import yaml

from mixcore.data.importer.layouts.splits import split_named
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split
from mixcore.tasks.detection.formats.annotations import folder_of, folders_above, label_of
from mixcore.tasks.detection.formats.files import AnnotationFiles
from mixcore.tasks.detection.formats.split_lists import Lists, listed

NAME_FILES = ("classes.txt", "labels.txt", ".names", ".labels")
YAML = (".yaml", ".yml")


@dataclass(eq=False)
class Export:
    """A data.yaml, or a list of names."""

    file: str
    root: str
    """The folder that it speaks for."""
    names: dict[str, str]
    """Keyed by their numbers as text."""
    keypoints: bool = False
    lists: Lists = field(default_factory=dict)


class Exports:
    def __init__(self, files: AnnotationFiles, labels: set[str]) -> None:
        self.files, self.used = files, set[str]()
        self._texts = {*files.ending(".txt")} - labels
        self.yamls = [it for file in files.offered(*YAML) if (it := self._read_yaml(file))]
        labelled = {folder for file in labels for folder in folders_above(file)}
        self.name_files = [
            Export(file, next(filter(labelled.__contains__, folders_above(file))), names)
            for file in files.offered(*NAME_FILES)
            if file not in labels and (names := _by_number(files.text(file).rstrip().splitlines()))
        ]
        self.used |= {it.file for it in (*self.yamls, *self.name_files)}
        self._listing, self._yamls_at, self._names_at = (
            defaultdict[str, list[Export]](list) for _ in range(3)
        )
        for export in self.yamls:
            self._yamls_at[export.root].append(export)
            for image in set().union(*export.lists.values()):
                self._listing[image].append(export)
        for export in self.name_files:
            self._names_at[export.root].append(export)

    def of(self, image: str, label: str) -> tuple[Export, ...]:
        """All that speak for an image: a data.yaml that lists it, or else the nearest files."""
        yamls = self._listing.get(image) or _nearest(self._yamls_at, image)
        names = _nearest(self._names_at, label or image)
        if yamls:
            return *yamls, *(it for it in names if it.root.startswith(yamls[0].root))
        return tuple(names or self.name_files)

    def lists(self, image: str) -> bool:
        return image in self._listing

    def _read_yaml(self, file: str) -> Export | None:
        if "names" not in (content := self.files.text(file)):
            return None
        try:
            # This loader makes only text, so a class called "no" stays one.
            settings = yaml.load(content, yaml.BaseLoader)
        except (RecursionError, yaml.YAMLError) as error:
            reason = " ".join(str(error).split())[:300]
            raise DataError(f"{utf8(file)} is not valid YAML: {reason}") from error
        if not (isinstance(settings, dict) and isinstance(settings.get("names"), dict | list)):
            return None
        root = next(filter(self.files.inside, folders_above(file)), "")
        lists: Lists = {}
        for key, value in settings.items():
            if split := split_named(key):
                for place in value if isinstance(value, list) else [value]:
                    path = f"{settings.get('path', '')}/{place}"
                    if place and (images := self._images_at(root, path, split)):
                        lists.setdefault(split, set()).update(images)
        # Where the folders were renamed since, their own names are the better guide.
        lists = lists if "train" in lists else {}
        return Export(file, root, _by_number(settings["names"]), "kpt_shape" in settings, lists)

    def _images_at(self, root: str, place: str, split: Split) -> set[str]:
        """Those of a folder or a list. `place` often starts with another machine's folders."""
        files = self.files
        parts = [part for part in re.split(r"[/\\]", place) if part not in ("", ".", "..")]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if tail.endswith(".txt"):
                lists = (it for it in self._texts if f"/{it}".endswith(f"/{tail}"))
                own = [root + tail] if root + tail in self._texts else lists
                if file := min((it for it in own if it.startswith(root)), default=None):
                    self.used.add(file)
                    return listed(files, file, split)
            elif found := files.inside(f"{root}{tail}/") or [
                it for it in files.inside(root) if f"/{tail}/" in folder_of(it[len(root) :])
            ]:
                # Cut down to "images", a missing test/images would match every split's.
                stated = any(map(split_named, parts[:start]))
                return {it for it in found if not stated or files.index.split_of(it) == split}
        return set()


def _nearest(by_root: dict[str, list[Export]], file: str) -> list[Export]:
    return next(filter(None, map(by_root.get, folders_above(file))), []) if by_root else []


def _by_number(names: dict[Any, Any] | list[Any]) -> dict[str, str]:
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): label_of(name) for number, name in pairs}
