"""What `mixcore predict` writes for a detector."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from mixcore.errors import InvalidInput
from mixcore.predictions import Prediction

COLUMNS = ["file", "label", "confidence", "left", "top", "right", "bottom", "error"]


def box_lines(row: Prediction, min_score: float) -> list[list[str]]:
    """A line for each box. A file with none still has one, so that no file is lost."""
    lines = [
        [row.file, it.label, f"{it.score:.6f}", *(f"{at:.2f}" for at in it.box), ""]
        for it in row.sure_boxes(min_score)
    ]
    return lines or [[row.file, *[""] * (len(COLUMNS) - 2), row.error or ""]]


def drawn(
    rows: Iterable[Prediction], path: Path, folder: Path, min_score: float
) -> Iterator[Prediction]:
    """Passes the rows on, and saves each image of `path` in `folder`, with its boxes."""
    from mixcore.inference.inputs import files  # It brings Pillow and numpy.

    if folder.resolve().is_relative_to(path.resolve()):
        raise InvalidInput(f"The drawings would join the images in {path}. Choose another --draw.")
    inputs = {file.name: file for file in files(path)}
    for row in rows:
        if not row.error:
            picture = row.draw(inputs[row.file].read(), min_score)
            target = folder / f"{row.file if path.is_dir() else path.name}.boxes.jpg"
            target.parent.mkdir(parents=True, exist_ok=True)
            picture.save(target, quality=90)
        yield row
