"""Walking a user's folders."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".lst", *SHEET_SUFFIXES)
LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".xml", ".yaml", ".yml")
LABEL_FOLDER = re.compile("label|annot|meta|split|csv", re.I)


def walk(
    path: Path,
    children: Callable[[Path], Sequence[Path]],
    on_loop: Callable[[Path], None] = lambda path: None,
    above: tuple[Path, ...] = (),
) -> Iterator[Path]:
    """`path` and all below it, depth first. A link to a folder above goes to `on_loop` instead."""
    inside = children(path)
    if inside and path.resolve() in above:
        on_loop(path)
        return
    yield path
    above = (*above, path.resolve()) if inside else above
    for child in inside:
        yield from walk(child, children, on_loop, above)


def files_in(folder: Path) -> Iterator[Path]:
    """The files at any depth, in order, but for hidden ones. Links are followed."""

    def children(path: Path) -> list[Path]:
        return sorted(it for it in path.iterdir() if it.name[0] != ".") if path.is_dir() else []

    # A broken link is listed, so that it gets an error. Reading a pipe would never end.
    return (path for path in walk(folder, children) if path.is_file() or not path.exists())


def utf8(name: str | os.PathLike[str]) -> str:
    """A file's name as valid UTF-8, which labels and JSON need and a name need not be."""
    text = os.fspath(name)
    return text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace")


def samples_folder(label_file: Path) -> Path:
    """The folder of a label file's samples: its own, or the one above if it lies apart."""
    folder = label_file.parent
    with label_file.open("rb") as file:
        apart = b"../" in file.read(4096) or LABEL_FOLDER.search(folder.name)
    holds_more = any(it.suffix.lower() not in (*LABEL_SUFFIXES, ".md") for it in files_in(folder))
    return folder.parent if apart and not holds_more else folder
