"""A dataset's annotation files, and the images that they name."""

import json
from bisect import bisect_left
from collections import defaultdict
from functools import cache, cached_property
from itertools import product
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from mixcore.data.importer.layouts.file_index import narrow
from mixcore.data.importer.layouts.scan import Scan
from mixcore.data.importer.layouts.splits import split_mentioned, wrapper_of
from mixcore.data.importer.source import MAX_FILE_BYTES
from mixcore.errors import DataError
from mixcore.runtime.files import utf8
from mixcore.schemas.dataset import Split
from mixcore.tasks.detection.formats.annotations import base_name, folder_of, folders_above

WAY_ON = "Correct or remove it, or name the one file to use in label_file."
MANY_NAMESAKES = 8


class AnnotationFiles:
    """Names in annotations are only looked up among the files, so none can lead out."""

    def __init__(self, scan: Scan, named: str | None = None) -> None:
        self.scan, self.tree, self.index = scan, scan.tree, scan.index
        self.named = named
        """The one annotation file that the user has asked for."""
        self.taken: set[str] = set()
        """The files that an earlier reader has used."""
        self.absent: dict[str, None] = {}
        """The lines of splits' lists whose image was not found."""
        self._namesakes = cache(self._by_folder)

    def ending(self, *suffixes: str) -> list[str]:
        found = (it for it in self.index.others if it.lower().endswith(suffixes))
        return [it for it in found if it not in self.taken and not base_name(it).startswith(".")]

    def offered(self, *suffixes: str) -> list[str]:
        """The files for a reader to try."""
        return [file for file in self.ending(*suffixes) if self.named in (None, file)]

    def read(self, file: str, limit: int = MAX_FILE_BYTES) -> bytes:
        path = self.tree.confined(self.tree.top / file)
        try:
            if not path.is_file():
                return b""
            if (size := path.stat().st_size) > limit == MAX_FILE_BYTES:
                raise DataError(f"{utf8(file)} is larger than 1 GiB, the limit for a label file.")
            with path.open("rb") as opened:
                return opened.read(min(size, limit))
        except OSError as error:
            raise DataError(f"{utf8(file)} cannot be read: {error.strerror}.") from error

    def text(self, file: str) -> str:
        path = self.tree.top / file
        return self.tree.read_text(path) if path.is_file() else ""

    def json(self, file: str, *marks: bytes) -> Any:
        """A file's content, or None if `marks` of a format are given and it has none."""
        if (content := self._marked(file, marks)) is None:
            return None
        try:
            return json.loads(content)
        except (RecursionError, ValueError) as error:
            raise _invalid(file, "JSON", error) from error

    def xml(self, file: str, *marks: bytes) -> Element | None:
        if (content := self._marked(file, marks)) is None:
            return None
        try:
            root: Element = ElementTree.fromstring(content)
        except DefusedXmlException as error:
            raise DataError(f"{utf8(file)} declares XML entities, which are not read.") from error
        except (LookupError, ParseError, ValueError) as error:
            raise _invalid(file, "XML", error) from error
        return root

    def _marked(self, file: str, marks: tuple[bytes, ...]) -> bytes | str | None:
        data = self.read(file)
        plain = data.replace(b"\0", b"")  # UTF-16 has a zero beside each letter.
        if marks and not any(mark in plain for mark in marks):
            return None
        return self.text(file) if self.tree.options.encoding else data

    def split_of(self, file: str) -> Split | None:
        """The split that an annotation file's name or folder mentions."""
        return split_mentioned(file.removeprefix(wrapper_of([file, self.index.wrapper])))

    def split_of_folder(self, file: str) -> Split | None:
        return self.split_of(folder_of(file))

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self.index.files)

    def inside(self, folder: str) -> list[str]:
        """The images at any depth below a folder, which ends with its slash."""
        start, end = (bisect_left(self._sorted, it) for it in (folder, f"{folder}\U0010ffff"))
        return self._sorted[start:end]

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file in self.index.files:
            found[stem_of(base_name(file))].append(file)
        return dict(found)

    @property
    def names_are_unique(self) -> bool:
        return len(self.by_stem) == len(self.index.files)

    def image(self, id: str, named_in: str, split: Split | None = None) -> str | None:
        index, found = self.index, self._candidates(id, named_in)
        if split and split in index.splits:  # Another split's 1.jpg is another image.
            found = [file for file in found if index.split_of(file) in (split, None)]
        folders = set(named_in.split("/")[:-1])
        shared = [len(folders.intersection(file.split("/"))) for file in found]
        closest = max(shared, default=0)
        found = [file for file, count in zip(found, shared, strict=True) if count == closest]
        found = narrow(
            found,
            lambda file: base_name(file) == base_name(id),
            lambda file: index.split_of(file) == split,
            lambda file: "JPEGImages/" in file,  # VOC's masks have the names of its images.
        )
        if len(found) > 1:
            first, second = map(utf8, found[:2])
            raise DataError(f"{id[:200]!r} in {utf8(named_in)} could be {first} or {second}.")
        return found[0] if found else None

    def own_image(self, file: str, named_inside: str) -> str | None:
        """The image of a file about one. The name inside goes stale when the files are renamed."""
        names = "/".join(stem_of(file).split("/")[-2:]), named_inside.strip()
        split = self.split_of_folder(file)
        return next(filter(None, (self.image(name, file, split) for name in names)), None)

    def _candidates(self, id: str, named_in: str) -> list[str]:
        name, base = base_name(id), folder_of(named_in)
        stem = name if name in self.by_stem else stem_of(name)
        if len(self.by_stem.get(stem, ())) > MANY_NAMESAKES:
            # To search the 1.jpg of every video's folder for each of them would be quadratic.
            inside = self._namesakes(stem)
            for below, folder in product((folder_of(id), ""), folders_above(named_in)):
                if 0 < len(near := inside.get(folder + below, [])) <= 2:
                    return near
        # An export may keep the folders of another machine, or of the tool that made it.
        return self.index.candidates(id, base) or self.index.candidates(name, base)

    def _by_folder(self, stem: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file in self.by_stem[stem]:
            for folder in folders_above(file):
                found[folder].append(file)
        return found


def stem_of(file: str) -> str:
    return file.rpartition(".")[0] or file


def _invalid(file: str, language: str, error: Exception) -> DataError:
    return DataError(
        f"{utf8(file)} is not valid {language}: {error}. {WAY_ON} If it is not in UTF-8, give its "
        "`encoding`."
    )
