"""Whatever a user predicts from, as named files. Imports no torch."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from mixcore.data.decode import is_image
from mixcore.data.media import SAMPLE_SUFFIXES
from mixcore.errors import InvalidInput
from mixcore.runtime.files import files_in, utf8

PredictionInput = str | os.PathLike[str] | bytes | Image.Image
Inputs = PredictionInput | Iterable[PredictionInput]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


class File(NamedTuple):
    name: str
    read: Callable[[], bytes]


def files(inputs: Inputs, suffixes: Collection[str] = SAMPLE_SUFFIXES) -> Iterator[File]:
    """The inputs as files, named relative to their folder, or else by their place in the list."""
    several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes)
    for place, given in enumerate(inputs if several else [inputs]):  # type: ignore[arg-type]
        match given:
            case bytes():
                yield File(str(place), partial(bytes, given))
            case Image.Image():
                name = getattr(given, "filename", "") or str(place)
                yield File(utf8(name), partial(_as_file, given))
            case str() | os.PathLike() if Path(given).is_dir():
                # Among other inputs, two folders could hold the same names.
                yield from _samples_in(Path(given), Path(given) if several else Path(), suffixes)
            case str() | os.PathLike():
                yield File(utf8(given), Path(given).read_bytes)
            case _:
                raise InvalidInput(
                    "Expected a path, a folder, a file's bytes or a PIL image, or a list of them, "
                    f"got {type(given).__name__}. Image.fromarray makes an image of an array."
                )


def _samples_in(folder: Path, prefix: Path, suffixes: Collection[str]) -> Iterator[File]:
    for path in files_in(folder):
        if path.suffix.lower() in suffixes or (not path.suffix and is_image(path)):
            yield File(utf8(prefix / path.relative_to(folder)), path.read_bytes)


def _as_file(image: Image.Image) -> bytes:
    # One whose pixels were never loaded is still its file, which decodes just as in training.
    name = getattr(image, "filename", "")
    if name and getattr(image, "tile", None) and not image.tell():
        return Path(name).read_bytes()
    file, format = BytesIO(), "PNG" if image.mode in _PNG_MODES else "TIFF"
    ImageOps.exif_transpose(image).save(file, format, compress_level=0)
    return file.getvalue()
