"""The two kinds of sample file, images and sounds, and how to tell which a dataset has."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from mixcore.data import decode, sound_file


class Medium(NamedTuple):
    plural: str
    formats: tuple[str, ...]
    suffixes: frozenset[str]


IMAGES = Medium("images", decode.FORMATS, frozenset(decode.SUFFIXES))
SOUNDS = Medium("sounds", sound_file.FORMATS, frozenset(sound_file.SUFFIXES))
SAMPLE_SUFFIXES = IMAGES.suffixes | SOUNDS.suffixes


def commonest_medium(files: Iterable[tuple[str, Callable[[], bytes]]]) -> Medium:
    """Whether most files are images or sounds, by their names or, failing that, their content."""
    counts = Counter(_medium_of(name, read) for name, read in files)
    return SOUNDS if counts[SOUNDS] > counts[IMAGES] else IMAGES


def _medium_of(name: str, read: Callable[[], bytes]) -> Medium | None:
    if (suffix := PurePath(name).suffix.lower()) in SAMPLE_SUFFIXES:
        return SOUNDS if suffix in SOUNDS.suffixes else IMAGES
    for medium, open in ((IMAGES, decode.open_image), (SOUNDS, sound_file.read)):
        with suppress(Exception):  # The import names each unreadable file.
            open(read())
            return medium
    return None
